"""Publishes 20 tables of the 1994 US census extract, whose totals add up: python examples/yearbook.py [FOLDER]"""

import sys
from pathlib import Path

from pinqpy import PrivateTable

# Public knowledge, from the census's code book. None is a missing answer.
KEYS = {
    "sex": ["Female", "Male"],
    "income": ["<=50K", ">50K"],
    "race": ["Amer-Indian-Eskimo", "Asian-Pac-Islander", "Black", "Other", "White"],
    "relationship": ["Husband", "Not-in-family", "Other-relative", "Own-child", "Unmarried", "Wife"],
    "education_num": range(1, 17),
    "marital_status": [
        "Divorced", "Married-AF-spouse", "Married-civ-spouse", "Married-spouse-absent", "Never-married", "Separated",
        "Widowed",
    ],
    "workclass": [
        "Federal-gov", "Local-gov", "Never-worked", "Private", "Self-emp-inc", "Self-emp-not-inc", "State-gov",
        "Without-pay", None,
    ],
    "occupation": [
        "Adm-clerical", "Armed-Forces", "Craft-repair", "Exec-managerial", "Farming-fishing", "Handlers-cleaners",
        "Machine-op-inspct", "Other-service", "Priv-house-serv", "Prof-specialty", "Protective-serv", "Sales",
        "Tech-support", "Transport-moving", None,
    ],
}  # fmt: skip
BANDS = {
    "age_band": "CASE WHEN age < 25 THEN 'under 25' WHEN age < 45 THEN '25 to 44' WHEN age < 65 THEN '45 to 64' "
    "ELSE '65 or more' END",
    "hours": "CASE WHEN hours_per_week < 35 THEN 'part time' ELSE 'full time' END",
}
TABLES = """; sex; age_band; race; relationship; age_band sex; race sex; marital_status sex; education_num sex;
    occupation sex; workclass income; relationship sex; age_band marital_status sex; age_band education_num sex;
    age_band race sex; education_num income sex; occupation income sex; education_num occupation; workclass hours sex;
    age_band race income sex"""


def counted(columns: list[str]) -> str:
    keys = "".join(f"{BANDS[name]} AS {name}, " if name in BANDS else f"{name}, " for name in columns)
    return f"SELECT {keys}COUNT(*) AS people FROM t GROUP BY ALL"


queries = {"-".join(columns) or "everyone": counted(columns) for columns in map(str.split, TABLES.split(";"))}
people = PrivateTable(Path(__file__).parent / "data/adult-train.parquet", rho=0.5, keys=KEYS)
tables = people.batch(queries, rho=0.5, weights={"everyone": 2, "sex": 2}, whole=True)
tables.save(folder := sys.argv[1] if len(sys.argv) > 1 else "yearbook")

totals = {sum(table["people"].to_pylist()) for table in tables.values()}
print(tables["age_band-sex"])
print(f"\nSaved {len(tables)} tables and methods.txt in {folder}. Their totals: {', '.join(map(str, totals))}.")
