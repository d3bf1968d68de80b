"""The class that a report's runs have as their `settings`, where programs import it."""

from cloudrl.model.records import Settings

__all__ = ["Settings"]
