"""Reading and writing audio and events. Banks save and load themselves."""

from .audio import load_audio
from .events import load_events, save_events

__all__ = ["load_audio", "load_events", "save_events"]
