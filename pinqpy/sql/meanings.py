"""What the functions and operators of other dialects mean, in DuckDB's SQL. Whatever has no line here is refused.

A line is `names (kinds of arguments) -> meaning`, where a, b and c are the arguments. With no meaning, it is DuckDB's
function of that name; a meaning of one word names another. The first line that suits is used. `sql.dialects` defines
the kinds; 'x|y' is one of those constants in any letter case, and "x" is just that one. `python -m audit.dialects` runs
every line on the real system.
"""

_HALF_UP = "round(round(round(a * power(10, b), 9)) / power(10, b), b)"
"""Rounds the decimal that a double stands for, so that 1.005 becomes 1.01."""
_PARTS = "year|quarter|month|week|day|hour|minute"
_INTEGER = r"CASE WHEN regexp_full_match(a, ' *[+-]?\d+ *') THEN CAST(a AS BIGINT) END"

STANDARD = """
+ (number, number) -> a + b
+ (moment, interval) -> a + b
- (number, number) -> a - b
- (moment, interval) -> a - b
* (number, number) -> a * b
/ /sum (float, number) -> a / b
/ /sum (number, float) -> a / b
|| (text, text) -> a || b
mod (int, int)
abs sqrt exp ln (number)
floor ceil ceiling (float)
power (float, number)
coalesce (any ...)
nullif (any, any)
lower upper char_length character_length (text)
trim (text) -> trim(a, ' ')
substring (text, positive)
substring (text, positive, positive)
position (text, word) -> strpos(a, b)
extract ('year|month|day|hour|minute', moment)
cast_bigint (whole) -> CAST(a AS BIGINT)
cast_double (number) -> CAST(a AS DOUBLE)
cast_date (word) -> CAST(a AS DATE)
cast_timestamp (word) -> CAST(a AS TIMESTAMP)
"""
"""For dialects that have not been checked."""

TRUE_DIVISION = "/ /sum (int, int) -> a / b"

_BOTH = f"""
+ (interval, moment) -> a + b
+ (date, int) -> a + b
- (date, int) -> a - b
% (int, int) -> a % b
power pow (number, number)
log10 sin cos tan asin acos atan tanh degrees radians (number)
atan2 (number, number)
log (number, number) -> ln(nullif(b, 0)) / ln(nullif(a, 0))
pi ()
sign (number) -> CAST(sign(a) AS DOUBLE)
least greatest (any ...)
length reverse (text)
ltrim (text) -> ltrim(a, ' ')
rtrim (text) -> rtrim(a, ' ')
trim (text, word)
substr (text, positive)
substr (text, positive, positive)
left right repeat (text, positive)
lpad rpad (text, positive, word)
replace (text, word, word)
split_part (text, word, positive)
concat_ws (word, text ...)
~ (text, pattern) -> regexp_matches(a, b)
make_date (int, int, int)
date_trunc ('{_PARTS}', moment) -> CAST(date_trunc(a, b) AS TIMESTAMP)
date cast_date (moment) -> CAST(a AS DATE)
cast_timestamp (moment) -> CAST(a AS TIMESTAMP)
cast_bigint (bool) -> CAST(a AS BIGINT)
cast_bigint (text) -> {_INTEGER}
cast_double (text) -> CAST(a AS DOUBLE)
cast_decimal (number, constant) -> {_HALF_UP}
cast_boolean (int) -> a <> 0
cast_text (text) -> a
cast_text (int) -> CAST(a AS VARCHAR)
cast_text (date) -> CAST(a AS VARCHAR)
cast_text (bool) -> CAST(a AS VARCHAR)
"""

# A float here may be a numeric or a double there, which round ties apart. A sum of integers may be an integer or a
# numeric, which divide apart. So round(x), a cast of x to an integer, and / after a SUM have no line for those.
POSTGRES = f"""
/ (int, int) -> a // b
div (int, int) -> CAST(a // b AS DOUBLE)
^ (number, number) -> power(a, b)
- (date, date) -> a - b
- (timestamp, timestamp) -> a - b
* (int, duration) -> b * a
* (duration, int) -> a * b
|| (text, int) -> a || CAST(b AS VARCHAR)
|| (int, text) -> CAST(a AS VARCHAR) || b
log (number) -> log10(a)
floor ceil ceiling trunc round (int) -> CAST(a AS DOUBLE)
trunc (float)
round (number, constant) -> {_HALF_UP}
cast_decimal (number) -> CAST(a AS DOUBLE)
concat (text ...)
ltrim rtrim strpos starts_with (text, word)
left right (text, negative)
extract ('{_PARTS}|dow|isodow|doy|isoyear|decade|century|epoch', moment) -> CAST(date_part(a, b) AS DOUBLE)
extract ('second', timestamp) -> microsecond(b) / 1000000
extract ('epoch', duration) -> CAST(epoch(b) AS DOUBLE)
to_char (moment, "YYYY") -> strftime(a, '%Y')
to_char (moment, "YYYY-MM") -> strftime(a, '%Y-%m')
to_char (moment, "YYYY-MM-DD") -> strftime(a, '%Y-%m-%d')
{_BOTH}{STANDARD}
"""

SPARK = f"""
{TRUE_DIVISION}
+ (date, days) -> CAST(a + b AS DATE)
+ (days, date) -> CAST(a + b AS DATE)
- (date, days) -> CAST(a - b AS DATE)
div (int, int) -> a // b
% mod (number, number) -> a % b
pmod (int, positive) -> floor_modulo(a, b)
ln log (number) -> ln(nullif(a, 0))
log2 (number) -> log2(nullif(a, 0))
log10 (number) -> log10(nullif(a, 0))
floor (number) -> CAST(floor(a) AS BIGINT)
ceil ceiling (number) -> CAST(ceil(a) AS BIGINT)
round (number)
round (int, constant)
round (float, constant) -> {_HALF_UP}
cast_bigint int bigint (float) -> CAST(trunc(a) AS BIGINT)
cast_decimal (number) -> round(CAST(a AS DOUBLE))
cast_double double (number) -> CAST(a AS DOUBLE)
nvl ifnull (any, any) -> coalesce(a, b)
isnull (any) -> a IS NULL
isnotnull (any) -> a IS NOT NULL
concat (text ...) -> concat_strict
lcase ucase (text)
instr contains (text, word)
locate (word, text) -> strpos(b, a)
startswith (text, word) -> starts_with(a, b)
endswith (text, word) -> ends_with(a, b)
substring (text, '0', positive) -> left(a, c)
substring (text, negative) -> right(a, -b)
year quarter month weekofyear day dayofmonth dayofyear last_day (moment)
hour minute second (timestamp)
dayofweek (moment) -> dayofweek(a) + 1
weekday (moment) -> isodow(a) - 1
extract date_part ('{_PARTS}|doy', moment)
date_part ('dow|dayofweek', moment) -> dayofweek(b) + 1
date_add (moment, int) -> CAST(a AS DATE) + b
date_sub (moment, int) -> CAST(a AS DATE) - b
datediff (moment, moment) -> CAST(a AS DATE) - CAST(b AS DATE)
add_months (moment, constant) -> CAST(CAST(a AS DATE) + to_months(b) AS DATE)
trunc (moment, 'year|quarter|month|week') -> CAST(date_trunc(b, a) AS DATE)
to_date (moment) -> CAST(a AS DATE)
date_format (moment, "yyyy") -> strftime(a, '%Y')
date_format (moment, "yyyy-MM") -> strftime(a, '%Y-%m')
date_format (moment, "yyyy-MM-dd") -> strftime(a, '%Y-%m-%d')
{_BOTH}{STANDARD}
"""

AGGREGATES = {
    "": "count sum avg min max var_samp var_pop stddev_samp stddev_pop percentile_cont grouping "
    "corr covar_pop covar_samp regr_slope regr_intercept regr_r2 regr_count regr_avgx regr_avgy regr_sxx regr_syy "
    "regr_sxy "
    "row_number rank dense_rank percent_rank cume_dist ntile lag lead first_value last_value nth_value",
    "postgres": "variance stddev bool_and bool_or generate_series",
    "spark": "variance stddev bool_and bool_or mean median count_if any_value approx_count_distinct",
}
"""With window and table functions: those that mean what they do in DuckDB. The first are standard."""

_LINE_END = r"\n\r\x{85}\x{2028}\x{2029}"
PATTERNS = {"postgres": {".": "(?s:.)"}, "spark": {".": f"[^{_LINE_END}]", "$": rf"(?:\r\n|[{_LINE_END}])?$"}}
"""The parts of a regular expression that RE2 spells otherwise."""
