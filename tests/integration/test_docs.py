"""Runs the commands and examples of the README and the manual, and builds the site."""

import csv
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import gin
import portpicker
import pytest

import offline_rep
from offline_rep import LEARNERS, OBJECTIVES, Agent, configure, import_dataset
from offline_rep.cli.main import main
from offline_rep.data.traces.trace import list_built_in_traces, read_trace
from offline_rep.grids.config import read_grid
from offline_rep.utils.files import get_cache_directory
from tests.support import layouts
from tests.support.agents import make_random_dataset
from tests.support.cli import format_flags
from tests.support.python311 import make_cache

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]}
SEPARATELY_TESTED_PAGES = ("extending.md", "tutorial.md")

# Later flags override earlier ones, so these make each command take seconds.
SMOKE_FLAGS = {
    "train": format_flags(num_updates=2, pretrain_updates=2, batch_size=4, eval_episodes=1),
    "train-online": format_flags(num_steps=16, num_envs=2, rollout_length=8, eval_episodes=0),
    "collect": format_flags(num_steps=20),
    "evaluate": format_flags(eval_episodes=1),
    "inspect": format_flags(dataset_size=8),
    "serve": format_flags(dataset_size=8),
    "grid": [
        "--gin_param=grid.probe = False",
        "--gin_param=train.dataset_size = 8",
        "--gin_param=train.batch_size = 4",
        "--gin_param=train.pretrain_updates = 2",
        "--gin_param=train.num_updates = 2",
        "--gin_param=train.eval_episodes = 1",
    ],
}
SMOKE_FLAGS_BY_ARGUMENT = {
    "--dataset=": format_flags(dataset_size=8),
    "--learner=sac": format_flags(warmup_steps=0, batch_size=4, updates_per_step=0.125),
    "smoke": ["--gin_param=grid.axes = {'train.learner': ['bc', 'cql']}"],
    "study.gin": ["--gin_param=SEEDS = [0]"],
    "gen_dgrl_protocol": ["--gin_param=SEEDS = [0]", "--gin_param=DATASETS = ['fruitbot-medium']"],
    "--slurm": ["--dry_run"],  # The Slurm test has a cluster, but none with GPUs.
}


def read_page(page):
    return PAGES[page].read_text("utf-8")


def find_code_blocks(page, language=r"\w*"):
    """Returns (language, code) pairs."""
    return re.findall(rf"^```({language})\n(.*?)^```\n", read_page(page), re.DOTALL | re.MULTILINE)


def parse_commands(code):
    lines = code.replace("\\\n", "").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def add_smoke_flags(arguments):
    extra_flags = [
        flag
        for prefix, flags in SMOKE_FLAGS_BY_ARGUMENT.items()
        if any(argument.startswith(prefix) for argument in arguments)
        for flag in flags
    ]
    return [*arguments, *SMOKE_FLAGS.get(arguments[0], []), *extra_flags]


def run_cli_in_process(arguments):
    assert main(arguments) == 0, arguments
    gin.clear_config()


def run_cli_in_subprocess(arguments):
    # Like the installed command, -P starts without the working directory on the import path.
    command = [sys.executable, "-P", "-m", "offline_rep", *arguments]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True)


def run_command(command, run_cli):
    match command:
        case ["offline-rep", *arguments]:
            run_cli(add_smoke_flags(arguments))
        case ["make", *targets]:
            subprocess.run(["make", "--dry-run", *targets], cwd=ROOT, check=True)
        case ["tensorboard", *arguments]:
            inspection = [sys.executable, "-m", "tensorboard.main", *arguments, "--inspect"]
            assert "Found event files in:\nruns/" in subprocess.check_output(inspection, text=True)
        case _:
            pytest.fail(f"Cannot run {command}.")


def run_page(page, run_cli=run_cli_in_process):
    """Runs a page's blocks in order, and returns the variables that its Python defines."""
    variables, port = {}, str(portpicker.pick_unused_port())
    for language, code in find_code_blocks(page):
        if file_comment := re.match(r"# (\w+\.(?:py|gin))\n", code):
            Path(file_comment[1]).write_text(code)
        elif language == "python":
            exec(code, variables)
        elif language == "sh":
            for command in parse_commands(code.replace("HOST", "localhost").replace("8000", port)):
                run_command(command, run_cli)
    return variables


def create_prerequisites(page):
    """Creates the files that `page` assumes its reader has."""
    episodes = layouts.make_episodes(terminated=[True] * 3)
    if page in ("reports.md", "exporting.md"):
        (_, code), *_ = find_code_blocks("training.md", "sh")
        run_command(parse_commands(code)[0], run_cli_in_process)
    if page == "datasets.md":
        layouts.write_robot_rlds(Path("bridge_dataset"))
        layouts.write_foreign_rlds(Path("my_maze"), episodes, level_field="seed")
    if page == "importing.md":
        source = layouts.write_gen_dgrl(Path("downloads/coinrun"), episodes)
        layouts.write_archive(Path("downloads/coinrun.tar.xz"), source)
        # A cached copy prevents the download.
        import_dataset(source, get_cache_directory() / "gen_dgrl/1M-expert/coinrun")


@pytest.fixture
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OFFLINE_REP_CACHE", str(make_cache(tmp_path / "cache")))


@pytest.mark.slow
@pytest.mark.usefixtures("empty_working_directory", "nonblocking_serve")
@pytest.mark.parametrize(
    "page",
    [
        page
        for page in PAGES
        if find_code_blocks(page, "sh|python") and page not in SEPARATELY_TESTED_PAGES
    ],
)
def test_page_examples_run(page):
    create_prerequisites(page)
    variables = run_page(page)
    if page == "python.md":
        assert variables["features"].shape == (8, 256) and variables["actions"].shape == (8, 1)
        assert variables["metrics"]["iql/loss"] > 0
    if page == "exporting.md":
        assert variables["features"].shape == (1, 256) and variables["state"]["step"] > 5


@pytest.mark.slow
@pytest.mark.usefixtures("empty_working_directory")
def test_tutorial_compares_custom_objective_with_baseline():
    # In this process, the tutorial's objective would stay registered for later tests.
    run_page("tutorial.md", run_cli_in_subprocess)

    result = json.loads(Path("runs/reward_prediction/result.json").read_text())
    assert result["bindings"]["reward_prediction.weight"] == "0.1"
    assert result["metrics"]["reward_prediction/feature_grad_norm"] > 0
    rows = csv.DictReader(Path("runs/study/results.csv").read_text().splitlines())
    assert {row["objective"] for row in rows} == {"none", "reward_prediction"}
    assert "Does the objective help?" in Path("runs/study/report.html").read_text()


@pytest.mark.slow
def test_site_builds_without_warnings_or_remote_resources(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", f"--site-dir={tmp_path}"]
    subprocess.run(command, cwd=ROOT, check=True)

    pages = {path.name: path.read_text("utf-8") for path in tmp_path.rglob("*.html")}
    for name, html in pages.items():
        assert not re.search(r'<(script|link|img)[^>]* (src|href)="(https?:)?//', html), name
        assert 'class="arithmatex"' not in html and "<!-- generate" not in html, name
    assert "<math" in pages["learners.html"]
    assert "<code>cql.alpha</code>" in pages["gin.html"]
    assert "<code>--num_updates</code>" in pages["cli.html"]


def test_commands_appear_only_in_executed_blocks():
    for page in PAGES:
        for language, code in find_code_blocks(page):
            assert language == "sh" or "offline-rep " not in code, page


def test_training_examples_configure_runtime_first():
    for page in PAGES:
        for _, code in find_code_blocks(page, "python"):
            if re.search(r"offline_rep\.(train|Agent)\(", code):
                assert re.search(r"offline_rep\.(\w+)", code)[1] == "configure_runtime", page


def test_documented_flags_exist(capsys):
    main([])
    for command in re.findall(r"^  ([\w-]+)", capsys.readouterr().out, re.MULTILINE):
        main([command, "--help"])
    help_text = capsys.readouterr().out
    flag_names = {*re.findall(r"--(?:\[no\])?(\w+):", help_text), "help", "parts"}
    flag_names |= {f"no{name}" for name in re.findall(r"--\[no\](\w+):", help_text)}
    for page in PAGES:
        assert set(re.findall(r"`--(\w+)", read_page(page))) <= flag_names, page


@pytest.mark.parametrize(
    ("page", "registry"), [("learners.md", LEARNERS), ("objectives.md", OBJECTIVES)]
)
def test_every_shipped_method_has_section(page, registry):
    shipped_names = {
        name
        for name in registry.list_names()
        if registry[name].__module__.startswith("offline_rep.")
    }
    pattern = rf"<!-- generate bindings {registry.kind}\.(\w+) -->"
    assert set(re.findall(pattern, read_page(page))) == shipped_names


def test_api_reference_lists_every_public_name():
    documented_names = set(re.findall(r"offline_rep\.(\w+)", read_page("api.md")))
    assert set(offline_rep.__all__) <= documented_names


@pytest.mark.parametrize(("page", "image_size"), [("training.md", 16), ("encoders.md", 84)])
def test_gin_example_builds_agent(page, image_size, tmp_path):
    ((_, code),) = find_code_blocks(page, "gin")
    (tmp_path / "example.gin").write_text(code)
    configure([tmp_path / "example.gin"])
    agent = Agent(make_random_dataset(shape=(16, 16, 3)).spec, objective="spr", encoder="mlp")
    assert agent.augmentations.output_fields["observation"].shape == (image_size, image_size, 3)


def test_grid_example_has_expected_cell_count(tmp_path):
    ((_, code),) = find_code_blocks("grids.md", "gin")
    (tmp_path / "example.gin").write_text(code)
    assert len(read_grid(tmp_path / "example.gin")[0]) == 4 * 2 * 5


def test_dataset_cards_match_traces():
    rows = re.findall(r"^\|([^|]*)\|(.*)\|$", read_page("built_in.md"), re.MULTILINE)
    cards = {title.strip(): cells.replace(" ", "").split("|") for title, cells in rows}
    for column, (name, path) in enumerate(list_built_in_traces().items()):
        trace = read_trace(path)
        returns = trace.metadata["behavior_policy"]["returns"]
        expected = {
            "": f"`{name}`",
            "Episodes": f"{len(trace.checksums):,}",
            "Mean return": f"{trace.steps.returns.mean():.1f}",
            "Trace size, kB": f"{path.stat().st_size / 1000:.0f}",
            "Behaviour policy, training levels": f"{returns['train']:.1f}",
            "Behaviour policy, test levels": f"{returns['test']:.1f}",
        }
        assert {title: cards[title][column] for title in expected} == expected


def test_links_resolve_on_github():
    links = [
        (path.parent / target if target else path, anchor)
        for page, path in PAGES.items()
        for target, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", read_page(page))
    ]
    assert links and [path for path, _ in links if not path.exists()] == []
    for path, anchor in (link for link in links if link[1]):
        headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
        assert anchor in anchors, path


def test_built_package_contains_every_source_file(tmp_path):
    build = ["egg_info", f"--egg-base={tmp_path}", "build_py", f"--build-lib={tmp_path}"]
    subprocess.run([sys.executable, "setup.py", "--quiet", *build], cwd=ROOT, check=True)
    source_files, built_files = (
        {path.relative_to(package) for path in package.rglob("*.*") if path.suffix != ".pyc"}
        for package in (ROOT / "offline_rep", tmp_path / "offline_rep")
    )
    presets = {path.relative_to(ROOT) for path in ROOT.glob("configs/**/*.gin")}
    assert built_files == source_files | presets | {Path("configs/__init__.py")}
