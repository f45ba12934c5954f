"""The version, which a driver and its workers must share."""

VERSION = "0.1.0"
