"""A language model for pipelines, scripts and cron jobs."""

__version__ = "0.1.0"
