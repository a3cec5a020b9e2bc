"""Finds a tool by its name, its wire name or an alias. Nothing else ever executes."""

from collections.abc import Iterable

from ..config.source import Source
from ..core.caller import Caller
from ..core.nearest import nearest
from .names import check_name
from .tool import Tool


class Registry:
    def __init__(self, tools: Iterable[Tool]) -> None:
        self.tools: list[Tool] = []
        self._by_name: dict[str, Tool] = {}
        self.find = self._by_name.get
        for tool in tools:
            if tool.spec.enabled:
                self._add(tool)

    def _add(self, tool: Tool) -> None:
        name = tool.source.at("name")
        if self._claim(tool.name, tool, name) and self._claim(tool.wire_name, tool, name):
            self.tools.append(tool)
        for index, alias in enumerate(tool.spec.aliases):
            self._claim(alias, tool, tool.source.at("aliases", index))

    def _claim(self, name: str, tool: Tool, source: Source) -> bool:
        with source.catching():
            check_name(name)
        holder = self._by_name.setdefault(name, tool)
        if holder is not tool:
            subject = f"The name {name!r}" if name == source.value else f"Models see this as {name!r}, which"
            other = "a built-in tool" if holder.built_in else f"the tool {holder.name!r} ({holder.source})"
            source.fault(f"{subject} already calls {other}. Rename one of them.")
        return holder is tool

    def visible_to(self, caller: Caller) -> list[Tool]:
        return [tool for tool in self.tools if tool.refusal(caller) is None]

    def suggest(self, name: str, caller: Caller) -> list[Tool]:
        """The nearest tools that this caller may use."""
        names = {n: tool for tool in self.visible_to(caller) for n in (tool.name, *tool.spec.aliases)}
        return list(dict.fromkeys(names[match] for match in nearest(name, names, 10)))[:3]
