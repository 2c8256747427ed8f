"""Sums a year of made-up sales by region, and draws them."""

import matplotlib.pyplot as plt
import pandas as pd

sales = pd.read_csv("sales.csv", parse_dates=["date"])
sales["revenue"] = sales["units"] * sales["unit_price"]
print(sales.groupby("region")[["units", "revenue"]].sum())

monthly = sales.pivot(index="date", columns="region", values="revenue")
monthly.plot(title="Revenue by region", xlabel="", marker="o", figsize=(7, 3.5))
plt.tight_layout()
plt.savefig("revenue.png")
