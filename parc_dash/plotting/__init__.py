"""Results as Plotly figures, and the report."""
