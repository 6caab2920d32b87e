"""The command line: arguments in, one call, text out. JAX loads only once there is work."""

import contextlib
import functools
import gc
import io
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from gdjax.errors import Error
from gdjax.interrupts import interruptible

NO_MINIMUM, WRONG_INPUT, INTERRUPTED = 1, 2, 130

_PLAIN: dict[str, Any] = dict(add_completion=False, pretty_exceptions_enable=False)
_HELP = "Find every minimum of a cost, or fit a model with no guess."
app = typer.Typer(help=_HELP, no_args_is_help=True, rich_markup_mode=None, **_PLAIN)
_FORMULA_MAY_START_WITH_MINUS = {"ignore_unknown_options": True}


def _pairs(help: str, metavar: str = "NAME=VALUE") -> Any:
    return typer.Option(help=f"{help} May be repeated.", metavar=metavar)


Json = Annotated[bool, typer.Option("--json", help="Print result.json, and nothing else.")]
Out = Annotated[Path | None, typer.Option(help="Write a run folder here.", metavar="DIR")]
Bounds = Annotated[list[str] | None, _pairs("Hard limits; a side may be empty.", "[NAME=]LOW:HIGH")]
Constraints = Annotated[
    list[str] | None,
    typer.Option(
        "--constraints",
        "--constraint",
        help="Such as 'x + y <= 1'. May be repeated.",
        metavar="FORMULA",
    ),
]
Starts = Annotated[str | None, typer.Option(help="A count, or auto.", metavar="COUNT")]
Method = Annotated[str | None, typer.Option(help="See `gdjax list`.", metavar="NAME")]
Rate = Annotated[float | None, typer.Option(help="For a first-order method.")]
Steps = Annotated[int | None, typer.Option(help="The budget of steps for each run.")]
Tol = Annotated[float | None, typer.Option(help="The stopping tolerance; 0 takes every step.")]
Seconds = Annotated[float | None, typer.Option(help="Seconds for an automatic search.")]
Seed = Annotated[int | None, typer.Option(help="Chooses the drawn starts.")]


def _number(text: str, option: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise Error(f"--{option} needs a number, not {text!r}.") from None


def _interval(text: str, option: str) -> tuple[float | str | None, ...]:
    if text.count(":") != 1:
        raise Error(f"--{option} takes NAME=LOW:HIGH, such as x=-5:5, not {text!r}.")
    return tuple(_number_or_text(side) if side.strip() else None for side in text.split(":"))


def _named(given: list[str] | None, option: str, read: Callable[[str, str], Any] = _number) -> Any:
    """Values by name; with no names, one value or a list of them."""
    entries = [entry.rpartition("=") for text in given or [] for entry in text.split(",")]
    names = [entry[0].strip() for entry in entries]
    values = [read(entry[2], option) for entry in entries]
    if not any(names):
        return values[0] if len(values) == 1 else values or None
    if not all(names) or len(set(names)) < len(names):
        raise Error(f"--{option} needs a different name for each value, as in x=1.")
    return dict(zip(names, values, strict=True))


def _number_or_text(text: str | None) -> Any:
    try:
        return text and float(text)
    except ValueError:
        return text


def _keep_compiled_programs() -> None:
    from gdjax.engine.disk_cache import keep_compiled_programs

    keep_compiled_programs()


def _report(work: Callable[[], tuple[Any, Path | None]], as_json: bool) -> None:
    try:
        # The user's own code may print, and with --json nothing else may reach standard output.
        with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
            result, folder = work()
            from gdjax import storage

            shown = storage.to_json(result.to_record()) if as_json else f"{result}\n"
    except Error as failure:
        typer.echo(f"Error: {failure}", err=True)
        raise typer.Exit(WRONG_INPUT) from None
    except KeyboardInterrupt:
        typer.echo("Interrupted. A sweep resumes with the same command.", err=True)
        raise typer.Exit(INTERRUPTED) from None
    typer.echo(shown, nl=False)
    if folder is not None:
        typer.echo(f"\nWrote {folder}; open {folder / 'report.html'}", err=as_json)
    settings = getattr(getattr(result, "search", result), "settings", {})
    status = getattr(result, "status", "converged")  # of groups, one good fit is enough
    if (
        "converged" not in ([status] if isinstance(status, str) else status)
        and settings.get("tol") != 0
    ):
        raise typer.Exit(NO_MINIMUM)


def _argument(key: str, value: Any) -> Any:
    """As Python's call takes it."""
    if key in ("bounds", "region", "x0", "args", "guess", "fixed"):
        return _named(value, key, _interval if key in ("bounds", "region") else _number)
    if key in ("periodic", "shared"):
        names = [name.strip() for text in value for name in text.split(",")]
        return (key == "periodic" and names[0].lower() in ("all", "true")) or names
    if key in ("tied", "derived"):
        pairs = [text.partition("=") for text in value]
        if not all(equals for _, equals, _ in pairs):
            raise Error(f"--{key} takes NAME=FORMULA, such as half_life=log(2)/k.")
        return {name.strip(): formula for name, _, formula in pairs}
    if key in ("starts", "sigma", "weights", "sigma_x", "trials", "count", "baseline"):
        return _number_or_text(value)
    return value[0] if key in ("x", "by") and len(value) == 1 else value


def _call(out: Path | None, as_json: bool, **given: Any) -> tuple[Any, Path | None]:
    from gdjax import storage
    from gdjax.experiment import run
    from gdjax.experiment.code import Code

    arguments = {key: _argument(key, value) for key, value in given.items() if value is not None}
    of_model = ["degree", "shape", "count", "baseline"]
    of_model += ["shared"] * (arguments.get("model") == "peaks" and "by" not in arguments)
    if settings := {key: arguments.pop(key) for key in of_model if key in arguments}:
        arguments["model"] = {"name": arguments["model"], **settings}
    _keep_compiled_programs()
    if out is not None:
        storage.require_unused(out)
    code = Code()
    result = run.call({key: code.resolved(key, v) for key, v in arguments.items() if v is not None})
    if out is not None:
        run.write_folder(result, out, None)
    return result, out


@app.command()
def run(
    config: Annotated[Path, typer.Argument(help="A YAML file.")],
    out: Annotated[
        Path | None, typer.Option(help="The run folder; runs/NAME by default.", metavar="DIR")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", help="Override a key. May be repeated.", metavar="KEY=VALUE"),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(help="Run a sweep on this Dask scheduler.", metavar="ADDRESS")
    ] = None,
    as_json: Json = False,
) -> None:
    """Run a config, and write a run folder with a report."""

    def work() -> tuple[Any, Path]:
        from gdjax.experiment.config import read_config
        from gdjax.experiment.run import run_config

        checked = read_config(config, assignments or ())
        _keep_compiled_programs()
        return run_config(checked, out, scheduler)

    _report(work, as_json)


@app.command(context_settings=_FORMULA_MAY_START_WITH_MINUS)
def minimize(
    cost: Annotated[str, typer.Argument(help="A formula, a built-in's name, or file.py:function.")],
    bounds: Bounds = None,
    constraints: Constraints = None,
    region: Annotated[
        list[str] | None, _pairs("Where starts are drawn.", "[NAME=]LOW:HIGH")
    ] = None,
    x0: Annotated[list[str] | None, _pairs("A start.", "[NAME=]VALUE")] = None,
    args: Annotated[list[str] | None, _pairs("A constant of the cost.")] = None,
    periodic: Annotated[
        list[str] | None, _pairs("A parameter whose bounds wrap around, or all.", "NAME")
    ] = None,
    errors: Annotated[
        str | None, typer.Option(help="What the cost is, nll or chi2, to get errors.")
    ] = None,
    starts: Starts = None,
    time_limit: Seconds = None,
    method: Method = None,
    learning_rate: Rate = None,
    max_steps: Steps = None,
    tol: Tol = None,
    seed: Seed = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """List the minima of a cost."""

    _report(functools.partial(_call, **locals()), as_json)


@app.command(context_settings=_FORMULA_MAY_START_WITH_MINUS)
def fit(
    data: Annotated[str, typer.Argument(help="The path or URL of a table.")],
    model: Annotated[str, typer.Argument(help="A formula, a model's name, or file.py:function.")],
    y: Annotated[list[str] | None, _pairs("The column to fit.", "COLUMN")] = None,
    x: Annotated[
        list[str] | None, _pairs("A variable's column; a formula names its own.", "COLUMN")
    ] = None,
    sigma: Annotated[
        str | None, typer.Option(help="Standard deviations: a number, a column or a formula.")
    ] = None,
    weights: Annotated[
        str | None, typer.Option(help="Relative weights: a column, or a formula such as 1/y^2.")
    ] = None,
    sigma_x: Annotated[
        str | None, typer.Option(help="Standard deviations of x, given like sigma.")
    ] = None,
    trials: Annotated[
        str | None, typer.Option(help="For the binomial loss: a column or a number.")
    ] = None,
    by: Annotated[list[str] | None, _pairs("The column that names the groups.", "COLUMN")] = None,
    shared: Annotated[
        list[str] | None,
        _pairs("A parameter common to all groups; without --by, to all peaks.", "NAME"),
    ] = None,
    tied: Annotated[
        list[str] | None, _pairs("A parameter that follows others.", "NAME=FORMULA")
    ] = None,
    derived: Annotated[list[str] | None, _pairs("A quantity to report.", "NAME=FORMULA")] = None,
    guess: Annotated[list[str] | None, _pairs("A starting value.")] = None,
    fixed: Annotated[list[str] | None, _pairs("A parameter that is not fitted.")] = None,
    bounds: Bounds = None,
    constraints: Constraints = None,
    loss: Annotated[
        str | None, typer.Option(help="squared, huber, cauchy, poisson, binomial or bce.")
    ] = None,
    degree: Annotated[int | None, typer.Option(help="Of the model polynomial.")] = None,
    shape: Annotated[
        str | None,
        typer.Option(help="Of the model peaks: gaussian, lorentzian, voigt or pseudo_voigt."),
    ] = None,
    count: Annotated[str | None, typer.Option(help="Of the peaks: a number, or auto.")] = None,
    baseline: Annotated[
        str | None, typer.Option(help="Under the peaks: a degree, or none.")
    ] = None,
    starts: Starts = None,
    time_limit: Seconds = None,
    seed: Seed = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Fit a model to a table, with no starting values."""
    _report(functools.partial(_call, **locals()), as_json)


@app.command("list")
def list_all() -> None:
    """Show the methods, models, built-in costs and devices."""
    from gdjax.experiment.listing import listing

    typer.echo(listing())


@app.command()
def schema() -> None:
    """Print the JSON Schema of a config, for editors."""
    from gdjax.experiment.schema import json_schema

    typer.echo(json_schema(), nl=False)


def main() -> None:
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):  # a console may lack a letter of the user's text
            stream.reconfigure(errors="backslashreplace")
    gc.set_threshold(200_000)  # imports and traces make many objects, and few cycles
    try:
        with interruptible():
            app(prog_name="gdjax")
    except SystemExit as stop:
        if stop.code == INTERRUPTED:  # a compilation that still runs would crash Python's own exit
            sys.stdout.flush()
            os._exit(INTERRUPTED)
        gc.freeze()  # or Python searches them all once more on its way out
        raise
