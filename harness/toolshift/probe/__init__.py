"""Finds out what a route can do, by what its model does and what its cache keeps."""

from toolshift.probe.findings import Finding, ProbeReport
from toolshift.probe.runner import Estimate, Probe

__all__ = ["Estimate", "Finding", "Probe", "ProbeReport"]
