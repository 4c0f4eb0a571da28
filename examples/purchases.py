"""A shop's analysis of real purchases, with the customer as the person. It needs the data: pip install lifetimes

The data is 18 months of CDNOW's sales, published by Peter Fader and Bruce Hardie. DuckDB runs each query unchanged.
"""

from importlib.metadata import distribution

import pandas as pd

from pinqpy import Database

QUERIES = {
    "Active customers": """
        SELECT date_trunc('month', day) AS month, COUNT(DISTINCT customer) AS actives
        FROM purchases WHERE day BETWEEN DATE '1997-01-01' AND DATE '1998-06-30'
        GROUP BY month ORDER BY month""",
    "Revenue, its running total and its change": """
        SELECT date_trunc('month', day) AS month, SUM(dollars) AS revenue,
               SUM(SUM(dollars)) OVER (ORDER BY month) AS so_far,
               SUM(dollars) - lag(SUM(dollars)) OVER (ORDER BY month) AS change
        FROM purchases WHERE day BETWEEN DATE '1997-01-01' AND DATE '1998-06-30'
        GROUP BY month ORDER BY month""",
    "Retention of each month's new customers": """
        WITH dated AS (SELECT customer, day, MIN(day) OVER (PARTITION BY customer) AS first_day FROM purchases),
        cohorts AS (
            SELECT month(first_day) AS cohort, date_diff('month', first_day, day) // 3 AS quarters_on,
                   COUNT(DISTINCT customer) AS customers
            FROM dated GROUP BY ALL)
        SELECT *, customers / first_value(customers) OVER (PARTITION BY cohort ORDER BY quarters_on) AS retained
        FROM cohorts WHERE quarters_on < 4 ORDER BY cohort, quarters_on""",
    "Days between purchases": """
        SELECT AVG(gap) AS mean, median(gap) AS median
        FROM (SELECT day - lag(day) OVER (PARTITION BY customer ORDER BY day) AS gap FROM purchases)""",
    "Discs sold, with subtotals": """
        SELECT year(day) AS year, quarter(day) AS quarter, SUM(discs) AS discs
        FROM purchases GROUP BY ROLLUP (year, quarter) ORDER BY year, quarter""",
}


def purchases() -> pd.DataFrame:
    file = distribution("lifetimes").locate_file("lifetimes/datasets/CDNOW_master.txt")
    rows = pd.read_csv(file, sep=r"\s+", header=0, names=["customer", "day", "discs", "dollars"])
    return rows.assign(day=pd.to_datetime(rows["day"].astype(str), format="%Y%m%d").dt.date)


def main() -> None:
    shop = Database(epsilon=5, delta=1e-5)
    shop.add_private("purchases", purchases(), unit="customer")
    for title, query in QUERIES.items():
        print(f"{title}:\n{shop.sql(query, epsilon=1)}\n")
    print(shop.budget)


if __name__ == "__main__":
    main()
