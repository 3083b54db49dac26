"""The recipes of configs/ci: their schemas and linters, and their own shell steps against stand-ins."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import yaml

from tests.judge.runs import SEGMENTER, WORSE_SEGMENTER
from tests.support import ROOT, write_config

RECIPES = ROOT / "configs" / "ci"
GITHUB, GITLAB, JENKINS = (RECIPES / name for name in ("github-actions.yml", "gitlab-ci.yml", "Jenkinsfile"))


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH")


def succeeds(*command):
    done = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(("recipe", "schema"), [(GITHUB, "github-workflows"), (GITLAB, "gitlab-ci")])
def test_a_recipe_fits_its_services_schema(recipe, schema):
    pytest.importorskip("check_jsonschema", reason="needs check-jsonschema")
    succeeds(sys.executable, "-m", "check_jsonschema", "--builtin-schema", f"vendor.{schema}", recipe)


def test_actionlint_accepts_the_workflow():
    succeeds(program("actionlint"), GITHUB)


def test_the_jenkinsfile_is_valid_groovy(tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(Path(program("java")).resolve().parents[1]))
    succeeds(program("groovyc"), "-d", tmp_path, shutil.copy(JENKINS, tmp_path / "Jenkinsfile.groovy"))


class Job:
    """A fresh checkout whose model compiled to `compiled`."""

    def __init__(self, folder, compiled):
        self.folder = folder
        (folder / "bin").mkdir(parents=True)
        section = {"id": "memory", "collector": "mlir", "path": str(compiled)}
        budget = {"metric": "memory.peak_live_bytes", "max_increase": "5%"}
        write_config(folder, section, budgets=[budget]).rename(folder / "reportgen.yaml")
        self.install("bin/reportgen", f'exec "{sys.executable}" -m reportgen "$@"')

    def install(self, name, script):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n", encoding="utf-8")
        path.chmod(0o755)

    def run(self, script, **variables):
        path = f"{self.folder / 'bin'}{os.pathsep}{os.environ['PATH']}"
        environment = os.environ | {"PATH": path, "no_proxy": "*"} | variables
        command = [program("bash"), "-eo", "pipefail", "-c", script]
        return subprocess.run(command, cwd=self.folder, env=environment, check=False).returncode


@pytest.fixture(scope="module")
def passing_report(tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("first"), SEGMENTER)
    assert job.run(github_step("Build the report")) == 0
    return job.folder / "out" / "report.json"


def github_step(name):
    steps = yaml.safe_load(GITHUB.read_bytes())["jobs"]["report"]["steps"]
    return next(step["run"] for step in steps if step.get("name") == name)


def artifact(run, branch="main", repository=1, expired=False):
    origin = {"id": run, "head_branch": branch, "repository_id": 1, "head_repository_id": repository}
    return {"expired": expired, "workflow_run": origin}


def test_github_takes_the_newest_baseline_of_its_own_branch_and_goes_red(tmp_path, passing_report):
    program("jq")
    job = Job(tmp_path, WORSE_SEGMENTER)
    download = f'[ "$3" = 12 ] && mkdir baseline && cp "{passing_report}" baseline'
    job.install("bin/gh", f'if [ "$1" = api ]; then echo "$LIST"; else {download}; fi')

    def fetch(*artifacts):
        listed = json.dumps({"artifacts": artifacts})
        return job.run(github_step("Fetch the baseline"), LIST=listed, BRANCH="main", GITHUB_REPOSITORY="o/r")

    unfit = [artifact(20, "other"), artifact(21, repository=2), artifact(22, expired=True)]
    assert (fetch(*unfit), (tmp_path / "baseline").exists()) == (0, False)
    assert fetch(*unfit, artifact(9), artifact(12)) == 0
    assert job.run(github_step("Build the report")) == 1
    assert job.run(github_step("Write the job summary"), GITHUB_STEP_SUMMARY="step.md") == 0
    assert "stem.act_Relu" in (tmp_path / "step.md").read_text("utf-8")
    job.install("bin/gh", "exit 1")
    assert fetch() != 0


def test_github_edits_only_its_own_comment(tmp_path):
    program("jq")
    job = Job(tmp_path, SEGMENTER)
    job.install("bin/gh", 'if [ "$2" = --paginate ]; then printenv PAGES; else echo "$@" > sent; fi')
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "summary.md").write_bytes(b"## Pass\n")
    variables = {
        "GITHUB_REPOSITORY": "o/r",
        "NUMBER": "7",
        "GITHUB_WORKFLOW": "night",
        "GITHUB_JOB": "report",
    }

    def request(*pages):
        listed = "".join(map(json.dumps, pages))
        assert job.run(github_step("Comment on the pull request"), PAGES=listed, **variables) == 0
        return (tmp_path / "sent").read_text("utf-8")

    def comment(number, body, user="github-actions[bot]"):
        return {"id": number, "body": body, "user": {"login": user}}

    assert "POST repos/o/r/issues/7/comments --field body=@comment.md" in request([])
    own = (tmp_path / "comment.md").read_text("utf-8")
    assert own.endswith("\n\n## Pass\n")
    others = [
        comment(5, "Coverage: 90%"),
        comment(6, own, "someone"),
        comment(8, own.replace("night", "day")),
    ]
    assert "POST repos/o/r/issues/7/comments " in request(others)
    assert "PATCH repos/o/r/issues/comments/3 " in request([comment(1, "Lint")], [comment(3, own), *others])


@pytest.mark.parametrize(
    ("status", "of_jobs", "variables", "exit_code"),
    [
        pytest.param(200, 200, {}, 1, id="a regression"),
        pytest.param(200, 200, {"NEW_BASELINE": "true"}, 0, id="accepted"),
        pytest.param(401, 401, {}, 3, id="refused"),
        pytest.param(404, 200, {}, 3, id="the job token on GitLab Free"),
        pytest.param(404, 404, {"BASELINE_TOKEN": "b"}, 3, id="a token that cannot see the project"),
        pytest.param(404, 200, {"BASELINE_TOKEN": "b"}, 0, id="a first run"),
        pytest.param(404, 404, {"CI_PIPELINE_IID": "1"}, 0, id="the first pipeline"),
    ],
)
def test_gitlab_tells_a_first_run_from_a_token_that_may_not_read(
    tmp_path, passing_report, status, of_jobs, variables, exit_code
):
    program("curl")
    asked = []

    class Api(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(status if "/artifacts/" in self.path else of_jobs)
            self.end_headers()
            self.wfile.write(passing_report.read_bytes() if status == 200 else b'{"message": "no"}')

    with HTTPServer(("127.0.0.1", 0), Api) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        code = Job(tmp_path, WORSE_SEGMENTER).run(
            "\n".join(yaml.safe_load(GITLAB.read_bytes())["report"]["script"]),
            CI_API_V4_URL=f"http://127.0.0.1:{server.server_port}/api/v4",
            CI_PROJECT_ID="7",
            CI_DEFAULT_BRANCH="main",
            CI_JOB_NAME="report",
            CI_JOB_TOKEN="t",
            **{"NEW_BASELINE": "false", "CI_PIPELINE_IID": "40"} | variables,
        )
        server.shutdown()
    token = "private_token=b" if "BASELINE_TOKEN" in variables else "job_token=t"
    url = f"/api/v4/projects/7/jobs/artifacts/main/raw/out/report.json?job=report&{token}"
    assert (code, asked[:1]) == (exit_code, [] if "NEW_BASELINE" in variables else [url])


def test_jenkins_builds_against_what_it_copies_and_writes_what_it_publishes(tmp_path, passing_report):
    recipe = JENKINS.read_text("utf-8")
    copied, target, results = (
        re.search(f"{key}: '(.*?)'", recipe)[1] for key in ("filter", "target", "testResults")
    )
    job = Job(tmp_path, WORSE_SEGMENTER)
    job.install(".venv/bin/reportgen", 'exec reportgen "$@"')
    (tmp_path / target).mkdir()
    shutil.copy(passing_report, tmp_path / target / Path(copied).name)
    assert job.run(re.search("sh '''(.*?)'''", recipe, re.DOTALL)[1]) == 1
    assert (tmp_path / copied).exists() and (tmp_path / results).exists()
