"""The dataset on disk: records, manifest, transactions, history and migration."""
