"""The two papers' tables and figures, declared as data, and the sweeps that fill them."""
