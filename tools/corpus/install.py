"""Installs the projects through opforge, unedited, and tests them if there is a GPU."""

import argparse
import hashlib
import os
import shutil
import subprocess
import sys
import tarfile
import time
from pathlib import Path

from projects import HELPERS, PROJECTS, Project

HERE = Path(__file__).parent.resolve()
PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check")
ALONE = ("--no-deps", "--no-build-isolation")


class Corpus:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.folder.mkdir(parents=True, exist_ok=True)

    def run(self, project: Project, step: str, *command: str | Path, **more: str) -> bool:
        site = [self.folder / "site" / project.module, self.folder / "helpers", HERE]
        env = os.environ | project.switches | more
        env |= {"OPFORGE_EXTENSIONS": "strict", "PYTHONPATH": os.pathsep.join(map(str, site))}
        with self.log(project, step).open("w") as log:
            done = subprocess.run(command, env=env, cwd=self.folder, stdout=log, stderr=log)
        return done.returncode == 0

    def log(self, project: Project, step: str) -> Path:
        return self.folder / f"{project.name}.{step}.log"

    def fetch(self, project: Project) -> None:
        if not (self.folder / "helpers").exists():
            helpers = ("--no-deps", "--target", str(self.folder / "helpers"), *HELPERS)
            subprocess.run([*PIP, "install", "-q", *helpers], check=True)
        archive = self.folder / f"{project.folder}.tar.gz"
        if not archive.exists():
            wanted = ("--no-binary", project.name, f"{project.name}=={project.version}")
            if not self.run(project, "fetch", *PIP, "download", *ALONE, *wanted):
                sys.exit(f"cannot download it: see {self.log(project, 'fetch')}")
        if hashlib.sha256(archive.read_bytes()).hexdigest() != project.sha256:
            sys.exit(f"{archive} is not the file that was published")

    def install(self, project: Project) -> str:
        source, site = self.folder / project.folder, self.folder / "site" / project.module
        for stale in (source, site):
            shutil.rmtree(stale, ignore_errors=True)
        with tarfile.open(self.folder / f"{project.folder}.tar.gz") as archive:
            archive.extractall(self.folder)
        start = time.monotonic()
        command = (*PIP, "install", "-v", "--no-compile", *ALONE, "--target", site, source)
        if not self.run(project, "install", *command):
            return f"FAILED to install: see {self.log(project, 'install')}"
        return f"installed in {time.monotonic() - start:.0f} s"

    def test(self, project: Project, workers: int) -> str:
        record = self.folder / f"{project.name}.record"
        shutil.rmtree(record, ignore_errors=True)
        files = [self.folder / project.folder / each for each in project.tests]
        command = [sys.executable, "-m", "pytest", "-q", "-p", "sampling", f"-n{workers}"]
        command += ["--tb=short", "-c", os.devnull, "--rootdir", str(self.folder)]
        has_passed = self.run(
            project,
            "test",
            *command,
            *(files or [HERE.parents[1] / f"tests/corpus/test_{project.module}.py"]),
            CORPUS_SAMPLE=str(project.sample),
            OPFORGE_RECORD=str(record),
        )
        blobs = (path.read_bytes()[:100] for path in record.rglob("*") if path.is_file())
        kernels = sum(b"variant" in head for head in blobs)
        summary = self.log(project, "test").read_text().splitlines()[-1]
        verdict = "" if has_passed and kernels > 0 else "FAILED: "
        return f"{verdict}{summary}; NVRTC built {kernels} of its instances"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PROJECT", help="all, if none is named")
    parser.add_argument("--folder", type=Path, default=Path("build/corpus"))
    parser.add_argument("--only", choices=["fetch", "install", "test"])
    parser.add_argument("--workers", type=int, default=0, help="processes for each suite")
    options = parser.parse_args()
    if unknown := set(options.names) - {project.name for project in PROJECTS}:
        parser.error(f"there is no project {', '.join(sorted(unknown))}")
    steps = [options.only] if options.only else ["fetch", "install", "test"]
    if not options.only and not Path("/dev/nvidiactl").exists():
        print("There is no GPU, so the projects are only installed.")
        steps.remove("test")
    corpus = Corpus(options.folder)
    has_failed = False
    for project in PROJECTS:
        if options.names and project.name not in options.names:
            continue
        results = []
        if "fetch" in steps:
            corpus.fetch(project)
        if "install" in steps:
            results.append(corpus.install(project))
        if "test" in steps and "FAILED" not in str(results):
            results.append(corpus.test(project, options.workers))
        print(f"{project.name} {project.version}: {'; '.join(results) or 'fetched'}", flush=True)
        has_failed |= "FAILED" in str(results)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
