"""The mart on a page. From the project's folder: streamlit run deploy/streamlit_app.py"""

import streamlit as st

from workbench import Workbench, WorkbenchError

wb = st.cache_resource(lambda: Workbench())()
st.title("Five-minute VWAP")

try:
    products = wb.sql("select distinct product_id from {{ ref('vwap_5_minute') }} order by 1")
except WorkbenchError as error:
    st.text(str(error))
    st.stop()

if product := st.selectbox("Product", products.product_id):
    windows = wb.sql(
        """
        select window_start, vwap, total_volume, num_trades
        from {{ ref('vwap_5_minute') }}
        where product_id = {product:String}
        order by window_start desc
        limit 288
        """,
        {"product": product},
    )
    st.line_chart(windows, x="window_start", y="vwap")
    st.dataframe(windows, hide_index=True)
