"""The Dash app. No other package may import Dash or Flask."""
