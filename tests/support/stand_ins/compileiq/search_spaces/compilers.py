from pathlib import Path


class PtxasSearchSpace:
    def __init__(self, version="13.3"):
        self.version = version

    def retrieve(self):
        if self.version != "13.3":
            raise LookupError(f"the manifest has 13.3, and not {self.version}")
        return Path(__file__)


class NvccSearchSpace(PtxasSearchSpace):
    pass


class LocalSearchSpaceBin:
    def __init__(self, path):
        self._path = Path(path).resolve(strict=True)

    def retrieve(self):
        return self._path
