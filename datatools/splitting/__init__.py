"""Grouped, stratified splits and folds that prevent leakage."""
