"""The echo-state network of Sisodia and Jalan."""
