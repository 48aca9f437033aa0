"""What one run of a code experiment works with. It reaches the nodes as context, unsaved."""

from dataclasses import dataclass

from ....engine.llm import ChatModel
from ..session import BaseSession
from .lab import CodeLab
from .state import Files


@dataclass
class CodeSession(BaseSession):
    lab: CodeLab
    model: ChatModel
    context: Files  # shown to the model, and never edited
    room_for_files: int  # in tokens
