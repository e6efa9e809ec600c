"""Which warehouse: a target of the user's profile, or the embedded one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dbt.config.profile import Profile, read_profile
from dbt.config.project import load_raw_project
from dbt.config.renderer import ProfileRenderer
from dbt.config.utils import parse_cli_vars
from dbt_common.exceptions import DbtBaseException, DbtRuntimeError, scrub_secrets

from workbench import embedded
from workbench.dbt_runtime.options import Options, get_dbt_variable
from workbench.dbt_runtime.protected_targets import is_protected_target
from workbench.errors import WorkbenchError

EMBEDDED = "embedded"


@dataclass(frozen=True)
class Target:
    name: str
    profile_name: str
    read_only: bool
    # The rendered output. The embedded address is left out: it may change with a restart.
    settings: dict[str, Any]
    root: Path

    def __repr__(self) -> str:
        return f"Target({self.name!r})"

    @property
    def is_embedded(self) -> bool:
        return self.name == EMBEDDED

    def get_output(self) -> dict[str, Any]:
        """The dbt-clickhouse output to connect with. Starts the embedded warehouse."""
        if not self.is_embedded:
            return self.settings
        address = embedded.ensure_running(self.root)
        return self.settings | {
            "host": address.host,
            "port": address.port,
            "user": address.user,
            "password": address.password,
        }

    def build_dbt_profile(self) -> Profile:
        output = dict(self.get_output())
        threads = output.pop("threads", 1)
        try:
            credentials = Profile._credentials_from_profile(output, self.profile_name, self.name)
        except DbtBaseException as error:
            # dbt quotes the value that it cannot use, and that may be the password.
            message = scrub_secrets(str(error), [str(output.get("password") or "\0")])
            raise DbtRuntimeError(message) from None
        return Profile.from_credentials(credentials, threads, self.profile_name, self.name)


def get_explicit_profiles_dir(options: Options) -> str | None:
    return options.profiles_dir or get_dbt_variable("PROFILES_DIR")


def list_profile_files(root: Path, options: Options) -> list[Path]:
    """Where the profile may be, best place first."""
    named = get_explicit_profiles_dir(options)
    directories = [Path(named).resolve()] if named else [root, Path.home() / ".dbt"]
    return [directory / "profiles.yml" for directory in directories]


def load_target(root: Path, options: Options) -> Target:
    renderer = ProfileRenderer(parse_cli_vars(options.vars or "{}"))
    project = load_raw_project(str(root))
    profile_name = (
        options.profile
        or get_dbt_variable("PROFILE")
        or renderer.render_value(project.get("profile") or project.get("name"))
    )
    name = options.target or get_dbt_variable("TARGET")
    profile = _find_profile(root, options, profile_name, required=name != EMBEDDED)
    outputs = profile.get("outputs") or {}
    if name == EMBEDDED and EMBEDDED in outputs:
        default = EMBEDDED
    else:
        default = renderer.render_value(profile.get("target", "default")) if profile else EMBEDDED
    name = name or default
    if name == EMBEDDED:
        settings = _build_embedded_settings(outputs.get(default) or {}, renderer)
    elif name not in outputs:
        known = list(map(str, dict.fromkeys([*outputs, EMBEDDED])))
        raise WorkbenchError(f"No target named {name!r}. Choose from {', '.join(known)}.")
    else:
        settings = Profile.render_profile(profile, profile_name, name, renderer)[1]
    if settings.get("type") != "clickhouse":
        raise WorkbenchError(
            f"Target {name!r} has type {settings.get('type')!r}: the workbench needs 'clickhouse'."
        )
    read_only = name != EMBEDDED and is_protected_target(name, project) and not options.target
    return Target(name, profile_name, read_only, settings, root)


def _find_profile(root: Path, options: Options, name: str, required: bool) -> dict[str, Any]:
    """The project's profile, or nothing where it has none."""
    candidates = list_profile_files(root, options)
    file = next((path for path in candidates if path.exists()), candidates[-1])
    profiles = read_profile(str(file.parent))
    if isinstance(profiles, dict) and isinstance(profiles.get(name), dict):
        return profiles[name]
    # The shared file in the home folder need not mention this project. Any other was meant for it.
    meant = (
        get_explicit_profiles_dir(options)
        or options.profile
        or file.parent == root
        or name in profiles
    )
    if meant and required:
        raise WorkbenchError(
            f"{file} has no usable profile {name!r}. Add it, or use --target embedded."
        )
    return {}


def _build_embedded_settings(default: dict[str, Any], renderer: ProfileRenderer) -> dict[str, Any]:
    # Only these two are rendered, so the secrets that the rest reads need not be set.
    inherited = {key: default[key] for key in ("schema", "custom_settings") if key in default}
    return {
        "type": "clickhouse",
        "driver": "http",
        "schema": "default",
        "threads": 4,
        "use_lw_deletes": True,
        "check_exchange": False,
        "send_receive_timeout": 86_400,
        **renderer.render_data(inherited),
    }
