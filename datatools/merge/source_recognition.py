"""Ingest a source with the settings that the dataset has saved for it."""

import os

from datatools.core.settings import SourceSettings
from datatools.formats.shape_validation import ShapeRules
from datatools.ingest.options import IngestOptions
from datatools.ingest.pipeline import Ingestion, ingest_source
from datatools.ingest.sample_builder import IngestContext
from datatools.ingest.sources import OpenedSource
from datatools.merge.source_identity import SourceIdentity, SourceLocations
from datatools.store.transaction import Transaction


def identify_and_ingest(
    opened: OpenedSource, transaction: Transaction, locations: SourceLocations, label: str, options: IngestOptions
) -> tuple[SourceIdentity, ShapeRules, Ingestion]:
    """A source at a new location can be identified only after ingestion, so it is ingested again
    if its saved settings give different rules."""
    state = transaction.state
    directories = {os.path.dirname(photo.path) for photo in transaction.photos if photo.path}

    def ingest_as(identity: SourceIdentity | None) -> tuple[ShapeRules, Ingestion]:
        rules = build_rules(identity)
        context = IngestContext(
            str(opened.tree.root), transaction.stage, rules, opened.confined, True, tuple(directories)
        )
        return rules, ingest_source(opened.tree, opened.source, context)

    def build_rules(identity: SourceIdentity | None) -> ShapeRules:
        saved = state.settings.sources.get(identity.settings_source if identity else "", SourceSettings())
        return options.build_rules(saved, opened.source)

    identity = locations.find_by_location()
    rules, ingestion = ingest_as(identity)
    if identity is None:
        identity = locations.find_by_content(label, ingestion, transaction.photos)
        if build_rules(identity) != rules:
            rules, ingestion = ingest_as(identity)
    return identity, rules, ingestion
