"""Ingestion: read any source as validated samples."""
