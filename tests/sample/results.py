"""The result of building one package of a sample, as a file and as a row of the table."""

import json
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median

MESSAGE_CHARACTERS = 140


@dataclass(frozen=True)
class Result:
    name: str
    is_built: bool
    rounds: int
    seconds: float
    # For a package that was built, this is "probe" if the build is incomplete, and otherwise empty.
    cause: str
    message: str
    workarounds: list[str]

    def save(self, folder: Path) -> None:
        draft = folder / f".{self.name}.json"
        draft.write_text(json.dumps(asdict(self), indent=2) + "\n")
        draft.rename(folder / f"{self.name}.json")

    def row(self) -> str:
        message = "".join(it if it.isprintable() else " " for it in self.message)
        cause = f"{self.cause}: {' '.join(message.split())[:MESSAGE_CHARACTERS]}"
        built, time = "yes" if self.is_built else "no", f"{self.seconds:.0f} s"
        return row(self.name, built, str(self.rounds), time, cause if self.cause else "")


def row(name: str, built: str, rounds: str = "", time: str = "", cause: str = "") -> str:
    return f"{name:28} {built:5} {rounds:>6} {time:>7}  {cause}".rstrip()


def load(folder: Path, name: str) -> Result | None:
    try:
        return Result(**json.loads((folder / f"{name}.json").read_text()))
    except FileNotFoundError:
        return None


def print_table(results: dict[str, Result | None]) -> None:
    print(row("PACKAGE", "BUILT", "ROUNDS", "TIME", "CAUSE"))
    for name, result in results.items():
        print(result.row() if result else row(name, "-", cause="not tried"))
    tried = [it for it in results.values() if it]
    built = [it for it in tried if it.is_built]
    print(f"\n{len(built)} of {len(tried)} built, and {len(results) - len(tried)} not tried")
    if built:
        at_once, probes = sum(it.rounds == 1 for it in built), sum(bool(it.cause) for it in built)
        seconds = median(it.seconds for it in built)
        print(f"Built in one round: {at_once}. As a probe: {probes}. Median time: {seconds:.0f} s")
    if causes := Counter(it.cause for it in tried if not it.is_built):
        print("Failures:", ", ".join(f"{count} {cause}" for cause, count in causes.most_common()))
