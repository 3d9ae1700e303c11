"""Hugging Face datasets: Parquet and imagefolder."""
