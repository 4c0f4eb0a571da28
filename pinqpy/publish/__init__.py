"""Histograms and synthetic tables, which are paid for once and then answer any number of questions."""

from pinqpy.publish.bins import even
from pinqpy.publish.histogram import Histogram, release_histogram
from pinqpy.publish.synthesis.synthesizer import Synthesizer, synthesize

__all__ = ["Histogram", "Synthesizer", "even", "release_histogram", "synthesize"]
