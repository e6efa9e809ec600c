"""ClickHouse idioms with the source columns of each output, shared with the benchmark.

An expectation reads `output: parents; output: parents | columns that only decide the rows`.
"""

from typing import NamedTuple

# Each column's type, and how row `n` of it is filled. `s` is 0 until a test changes the column.
TABLES = {
    "t": {
        "id": ("Int64", "n + 3 * s"),
        "k": ("Int64", "(n + s * intDiv(n, 2)) % 3 + 5 * s * (n % 2)"),
        "a": ("Int64", "n * n + 1 + s * (200 - 31 * n)"),
        "b": ("Int64", "n * 5 % 7 + s * (3 * n - 7)"),
        "ts": ("DateTime", "1700000000 + 100 * n + s * (4000 - 530 * n)"),
        "arr": ("Array(Int64)", "arrayMap(x -> x + n + 9 * s, range(1 + (n + s) % 3))"),
        "tp": ("Tuple(p Int64, q Int64)", "(n + s, 2 * n + s)"),
        "m": ("Map(String, Int64)", "map('x', n + s)"),
    },
    "u": {
        "id": ("Int64", "n + 2 + 20 * s * (n % 2)"),
        "k": ("Int64", "(n + s) % 3 + 7 * s * (n % 2)"),
        "c": ("Int64", "3 * n + 1 + s * (50 - 9 * n)"),
        "at": ("DateTime", "1699999990 + 100 * n + 350 * s"),
    },
    "v": {
        "id": ("Int64", "n + 3 * s"),
        "items.sku": ("Array(Int64)", "[n + s, n + 1]"),
        "items.qty": ("Array(Int64)", "[2 * n + s, n]"),
    },
}

_TABLE = """
star
select * from {u}
id: u.id; k: u.k; c: u.c; at: u.at

star_except
select * except (id, at) from {u}
k: u.k; c: u.c

star_except_pattern
select * except ('^(id|k)$') from {u}
c: u.c; at: u.at

star_except_bare
select * except id except strict (at) from {u}
k: u.k; c: u.c

star_replace
select * except (at) replace (c + k as c) from {u}
id: u.id; k: u.k; c: u.c u.k

star_apply
select * except (id, at) apply (sum) from {u}
sum(k): u.k; sum(c): u.c

apply_chain
select columns('^[ab]$') apply sum apply (toString) from {t}
toString(sum(a)): t.a; toString(sum(b)): t.b

apply_lambda
select columns(a, b) apply (x -> x + id) from {t}
plus(a, id): t.a t.id; plus(b, id): t.b t.id

columns_pattern
select columns('^a') from {t}
a: t.a; arr: t.arr

columns_as_arguments
select plus(columns('^[ab]$')) as x, cityHash64(* except (arr, tp, m, ts, a, b)) as h from {t}
x: t.a t.b; h: t.id t.k

qualified_star
select y.* except (id, k, at), x.a from {t} as x join {u} as y on x.id = y.id
c: u.c; a: t.a | t.id u.id

with_expression
with a * 2 as twice, twice + b as total select total from {t}
total: t.a t.b

with_expression_in_subquery
with a + 1 as next select * from (select next from {t})
next: t.a

with_scalar_subquery
with (select max(c) from {u}) as top select a / top as share from {t}
share: t.a u.c

with_lambda
with (x -> x + b) as bump select bump(a) as y from {t}
y: t.a t.b

cte_chain
with p as (select a + b as n, k, id from {t}), q as (select * from p) select n from q
n: t.a t.b

cte_reads_later_cte
with p as (select n + 1 as m from q), q as (select a as n from {t}) select m from p
m: t.a

cte_shadows_outer_cte
with p as (select a from {t}) select * from (with p as (select a + 1 as x from p) select * from p)
x: t.a

cte_column_list
with p(x, y) as (select a, b from {t}) select * from p
x: t.a; y: t.b

alias_reused
select a + 1 as x, x * b as y from {t}
x: t.a; y: t.a t.b

alias_used_early
select y + 1 as x, b * 2 as y from {t}
x: t.b; y: t.b

alias_shadows_column
select b * 2 as a, a + 1 as x from {t}
a: t.b; x: t.b

alias_of_itself
select a + b as a, a * 2 as x from {t}
a: t.a t.b; x: t.a t.b

alias_inside_expression
select (a + 1 as x) * b as y, x as z from {t}
y: t.a t.b; z: t.a

column_preferred_to_alias
select b * 2 as a, a + 1 as x from {t} settings prefer_column_name_to_alias = 1
a: t.b; x: t.a

array_join
select a, e from {t} array join arr as e
a: t.a; e: t.arr | t.arr

array_join_several
select e, i from {t} left array join arr as e, arrayMap(x -> b, arr) as i
e: t.arr; i: t.arr t.b | t.arr t.b

array_join_in_place
select arr from {t} array join arr
arr: t.arr | t.arr

array_join_nested
select item.sku as sku, item.qty as qty from {v} array join items as item
sku: v.items.sku; qty: v.items.qty | v.items.sku v.items.qty

array_join_function
select b, arrayJoin(arr) as e from {t}
b: t.b; e: t.arr | t.arr

lambda
select arrayMap(x -> x * b, arr) as y from {t}
y: t.arr t.b

lambda_shadows_column
select arraySum(arrayMap((a, b) -> a + b, arr, arr)) as y from {t}
y: t.arr

tuple_access
select tp.1 as x, tp.q as y, tupleElement(tp, 'p') as z from {t}
x: t.tp; y: t.tp; z: t.tp

tuple_built_here
select pair.1 as x, tupleElement(pair, 2) as y from (select (a, b) as pair from {t})
x: t.a; y: t.b

map_access
select m['x'] as x, arr[1] + a as y, m.values as z from {t}
x: t.m; y: t.arr t.a; z: t.m

state_and_merge
select sumMerge(s) as x from (select sumState(a) as s, maxState(b) as z from {t})
x: t.a

if_combinator
select sumIf(a, b > 2) as x, countIf(k = 1) as y, count(*) as n from {t}
x: t.a t.b; y: t.k; n:

parametric_aggregate
select quantileExact(0.5)(a) as x, quantilesExactIf(0.1, 0.9)(a, b > 2) as y from {t}
x: t.a; y: t.a t.b

arg_max
select k, argMax(a, ts) as x from {t} group by k
k: t.k; x: t.a t.ts | t.k

group_by_position
select k % 2 as g, sum(a) as x from {t} group by 1 having max(b) > 5
g: t.k; x: t.a | t.k t.b

group_by_all
select x from (select k, sum(a) as x, max(b) as y from {t} group by all)
x: t.a | t.k

asof_join
select a, c from {t} as x asof left join {u} as y on x.k = y.k and x.ts >= y.at
a: t.a; c: u.c | t.k u.k t.ts u.at

using
select id, a, c from {t} as x join {u} as y using (id)
id: t.id; a: t.a; c: u.c | t.id u.id

using_full_join
select id from {t} as x full join {u} as y using (id)
id: t.id u.id | t.id u.id

using_star
select * from (select a, id from {t}) as x join {u} as y using id
id: t.id; a: t.a; k: u.k; c: u.c; at: u.at | t.id u.id

same_name_on_both_sides
select x.k, y.k from {t} as x join {u} as y on x.id = y.id
k: t.k; y.k: u.k | t.id u.id

final
select x.a from {t} as x final prewhere b > 2
a: t.a | t.b

limit_by
select a from {t} order by ts desc limit 1 by k
a: t.a | t.ts t.k

limit_by_then_limit
select a from {t} order by ts desc limit 1 by k limit 4
a: t.a | t.ts t.k

with_fill
select 2 * k as g, sum(a) as x from {t} group by g order by g with fill interpolate (x as x + 1)
g: t.k; x: t.a | t.k

using_beside_alias
select a mod 3 as id, c from {t} as x join {u} as y using id
id: t.a; c: u.c | t.id u.id

distinct
select count() as n from (select distinct k from {t})
n: | t.k

window
select id, sum(a) over (partition by k order by ts) as x from {t}
id: t.id; x: t.a t.k t.ts

named_window
select lagInFrame(a) over w as x from {t} window w as (partition by k order by ts)
x: t.a t.k t.ts

qualify
select a from {t} qualify row_number() over (partition by k order by ts) = 1
a: t.a | t.k t.ts

union
select a as x, b as y, id as z from {t} union all select c, 0, 0 from {u}
x: t.a u.c; y: t.b; z: t.id

except
select id from {t} except select id from {u}
id: t.id | t.id u.id

scalar_subquery
select a - (select sum(c) from {u} where k = 1) as x from {t}
x: t.a u.c | u.k

in_subquery
with wanted as (select id from {u}) select a from {t} where id in wanted
a: t.a | t.id u.id

conditionals
select b > 2 ? a : 0 as x, case when k = 1 then id end as y, multiIf(b > 2, 1, k) as z from {t}
x: t.a t.b; y: t.k t.id; z: t.b t.k

casts_and_dates
select a::String as x, dateDiff('second', toStartOfDay(ts), ts) + cast(b as Int8) as y from {t}
x: t.a; y: t.ts t.b

table_function
select number + a as x from {t} cross join numbers(2) as n
x: t.a

no_alias
select a + b, -a, toString(k) from {t}
plus(a, b): t.a t.b; negate(a): t.a; toString(k): t.k
"""


class Idiom(NamedTuple):
    name: str
    sql: str
    outputs: dict[str, set[str]]
    indirect: set[str]


def _parse_idiom(name, sql, expected):
    outputs, _, indirect = expected.partition("|")
    pairs = (output.split(":") for output in outputs.split(";"))
    parents = {column.strip(): set(sources.split()) for column, sources in pairs}
    return Idiom(name, sql, parents, set(indirect.split()))


IDIOMS = [_parse_idiom(*block.splitlines()) for block in _TABLE.strip().split("\n\n")]


def create_table(table, place, changed=None):
    """The statement that fills a table, with other values in the column `changed`."""
    columns = ", ".join(
        f"cast({value.replace(' s', f' {int(name == changed)}')}, '{kind}') as `{name}`"
        for name, (kind, value) in TABLES[table].items()
    )
    return (
        f"create or replace table {place} engine ReplacingMergeTree order by id as "
        f"select {columns} from (select toInt64(number) as n from numbers(8))"
    )
