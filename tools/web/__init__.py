"""Tools that search the web and read its pages."""

from .fetch import WebLimits
from .tools import web_tools

__all__ = ["WebLimits", "web_tools"]
