"""The shop: incremental runs, a full refresh and pandas on the raw rows all agree."""

from decimal import Decimal

import pandas as pd
import pytest

from tests.support import REPO, TARGET, db
from workbench import WorkbenchError

RAW, STAGING = db("raw"), db("staging")
TOPICS = ("orders", "payments", "users")
MARTS = ("mart_orders", "mart_revenue", "mart_user_growth")
MODELS = ("stg_orders", "stg_payments", "stg_users", "int_order_enriched", *MARTS)


def simulate(wb, batch):
    wb.dbt(["run-operation", "simulate_shop", "--args", f"{{batch: {batch}, into: {TARGET}}}"])


def age(wb):
    """An hour passes, so that the next run's look back does not cover what is loaded."""
    earlier = "* replace (loaded_at - 3600 as loaded_at)"
    places = f"{RAW}.kafka", f"{STAGING}.stg"
    for table in [f"{place}_{topic}" for place in places for topic in TOPICS]:
        wb.sql(f"create table {table}_aged as {table}")
        wb.sql(f"insert into {table}_aged select {earlier} from {table}")
        wb.sql(f"exchange tables {table} and {table}_aged")
        wb.sql(f"drop table {table}_aged")


def stored(wb, models):
    return {name: tidy(wb.preview(name, limit=None)) for name in models}


def tidy(frame):
    """Rows in a fixed order, with None for NULL and money to a millionth of a cent."""

    def plain(value):
        if pd.isna(value):
            return None
        return (
            round(float(value), 8) if isinstance(value, float | Decimal | int) else str(value)[:19]
        )

    rows = [{name: plain(row[name]) for name in sorted(row)} for row in frame.to_dict("records")]
    return sorted(rows, key=str)


@pytest.fixture(scope="module")
def shop(trading):
    """Built while empty, then run after each of four batches, of which one is out of turn."""
    trading.dbt("build")
    for batch in (1, 2, 4, 3):
        simulate(trading, batch)
        trading.dbt("run -s tag:shop")
        trading.dbt("snapshot")
        age(trading)
    return trading


def raw(wb, topic):
    return wb.sql(f"select * from {RAW}.kafka_{topic}")


def newest(messages, key):
    text = [name for name in messages if not name.endswith("_at")]
    messages = messages.assign(**{name: messages[name].str.strip() for name in text})
    messages = messages[messages[key] != ""].replace("", None)
    return messages.sort_values(["updated_at", "loaded_at"]).drop_duplicates(key, keep="last")


def marts_by_pandas(wb):
    orders, payments, users = (newest(raw(wb, topic), topic[:-1] + "_id") for topic in TOPICS)
    regions = pd.read_csv(REPO / "dbt/seeds/country_codes.csv", keep_default_na=False)
    people = users.set_index("user_id")
    cents = (payments.amount.astype(float) * 100).round()

    def cents_of(status):
        paid = cents[payments.status == status].groupby(payments.order_id).sum()
        return orders.order_id.map(paid).fillna(0)

    orders = orders.assign(
        order_date=orders.created_at.dt.tz_convert(None).dt.normalize(),
        fulfilled=orders.status.str.lower() == "fulfilled",
        country_code=orders.user_id.map(people.country.str.upper()),
        segment=orders.user_id.map(people.segment.str.lower()),
        region=lambda o: o.country_code.map(regions.set_index("country_code").region),
        net=cents_of("succeeded") / 100,
        refunds=cents_of("refunded") / 100,
        gross=lambda o: o.net + o.refunds,
        paid=lambda o: o.gross > 0,
    )
    by_segment = orders.groupby(["order_date", "country_code", "segment"], dropna=False).agg(
        orders=("order_id", "size"),
        fulfilled_orders=("fulfilled", "sum"),
        revenue=("net", "sum"),
        average_order_value=("net", "mean"),
        unique_buyers=("user_id", "nunique"),
    )
    by_region = orders.groupby(["order_date", "region"], dropna=False).agg(
        paid_orders=("paid", "sum"),
        gross_revenue=("gross", "sum"),
        refunds=("refunds", "sum"),
        net_revenue=("net", "sum"),
    )
    growth = orders.groupby("order_date").agg(
        buyers=("user_id", "nunique"), orders=("paid", "size")
    )
    growth["new_users"] = users.created_at.dt.tz_convert(None).dt.normalize().value_counts()
    growth["total_users"] = growth.new_users.cumsum()
    growth["orders_per_1000_users"] = 1000 * growth.orders / growth.total_users
    frames = (by_segment, by_region, growth.rename_axis("activity_date"))
    return dict(zip(MARTS, (frame.reset_index() for frame in frames), strict=True))


def test_the_simulated_messages_hold_every_trap(shop):
    orders, payments, users = (raw(shop, topic) for topic in TOPICS)
    age_in_hours = (orders.loaded_at.max() - orders.loaded_at).dt.total_seconds() // 3600
    first, second = orders[age_in_hours == 3], orders[age_in_hours == 2]
    new = second.merge(first, "left_anti", ["order_id", "updated_at"])
    assert (new.updated_at < first.updated_at.max()).any()
    assert (new.updated_at == first.updated_at.max()).any()
    overtaken = new.merge(first, on="order_id", suffixes=("", "_known"))
    assert (overtaken.updated_at < overtaken.updated_at_known).any()
    assert first[first.order_id != ""].duplicated().any()
    assert {"", "SIM-X"} < set(orders.user_id.str[:5])
    assert "n/a" in set(orders.amount)
    assert {"", "us", " GB", "NA"} < set(users.country)
    paid = payments[payments.status == "succeeded"]
    assert paid.groupby("order_id").payment_id.nunique().max() == 2


def test_incremental_runs_equal_pandas_even_after_merges(shop):
    for name, expected in marts_by_pandas(shop).items():
        shop.sql(f"optimize table {db('marts')}.{name} final")
        actual = shop.preview(name, limit=None)
        day = next(column for column in actual if column.endswith("_date"))
        assert tidy(actual.astype({day: "datetime64[s]"})) == tidy(expected)


def test_a_missing_user_is_null(shop):
    rows = shop.show("int_order_enriched", limit=None)
    unknown = rows[rows.user_id.isna() | rows.user_id.str.startswith("SIM-X")]
    assert len(unknown) > 100
    assert unknown[["country_code", "region", "segment"]].isna().all(axis=None)


def test_the_snapshot_keeps_earlier_versions(shop):
    history = shop.preview("users_history", limit=None)
    present = history[history.dbt_valid_to.isna()].set_index("user_id").segment
    users = shop.preview("stg_users", limit=None).set_index("user_id").segment
    assert present.sort_index().equals(users.sort_index())
    earlier = history.dropna(subset="dbt_valid_to")
    assert set(present[earlier.user_id]) == {"enterprise"}
    assert "enterprise" not in set(earlier.segment)


def test_incremental_runs_equal_a_full_refresh(shop):
    incremental = stored(shop, MODELS)
    shop.dbt("build --full-refresh -s tag:shop")
    assert stored(shop, MODELS) == incremental


def test_a_batch_loaded_again_changes_no_mart(shop):
    before = stored(shop, MARTS)
    simulate(shop, 1)
    shop.dbt("run -s tag:shop")
    assert stored(shop, MARTS) == before


def test_a_message_that_shares_the_newest_arrival_time_is_kept(shop):
    shop.sql(f"""
        insert into {RAW}.kafka_users
        select 'tied', 'fr', 'consumer', min(signed_up_at), min(updated_at), max(loaded_at)
        from {STAGING}.stg_users""")
    shop.dbt("run -s stg_users --vars 'lookback_minutes: 0'")
    assert shop.warehouse.fetch_value(
        f"select country_code from {STAGING}.stg_users where user_id = 'tied'"
    )


def test_an_insert_that_took_longer_than_the_lookback_is_kept(shop):
    for country, updated_at in [("FR", "2025-01-06 00:00:00"), ("DE", "2025-01-07 00:00:00")]:
        shop.sql(f"""
            insert into {RAW}.kafka_users
            select 'slow', '{country}', 'consumer', min(signed_up_at), '{updated_at}',
                max(loaded_at) - interval 1 day
            from {STAGING}.stg_users""")
        shop.dbt("run -s stg_users")
        rows = shop.sql(f"select country_code from {STAGING}.stg_users where user_id = 'slow'")
        assert rows.country_code.tolist() == [country]


def test_the_revenue_test_fails_on_negative_revenue(shop):
    revenue = f"{db('marts')}.mart_revenue"
    shop.sql(f"insert into {revenue} (order_date, net_revenue) values ('2020-01-01', -1)")
    assert not shop.dbt("test -s assert_revenue_is_not_negative --no-raise").success
    shop.dbt("run -s mart_revenue")


def test_a_table_built_elsewhere_is_left_alone(shop):
    shop.sql(f"create table {db('utilities')}.revenue_forecast engine = Memory as select 7 as n")
    shop.dbt("run -s revenue_forecast --full-refresh")
    assert list(shop.preview("revenue_forecast").n) == [7]


def test_simulating_needs_a_batch_number_and_the_name_of_the_target(shop):
    count = len(raw(shop, "orders"))
    for arguments, message in [
        (f"{{batch: x, into: {TARGET}}}", "whole number"),
        ("{into: prod}", f"into: {TARGET}"),
    ]:
        with pytest.raises(WorkbenchError, match=message):
            shop.dbt(["run-operation", "simulate_shop", "--args", arguments])
    assert len(raw(shop, "orders")) == count
