"""A readable name for a shell line, from the program that does its job.

Arguments may be passwords, so only the names of programs, scripts, modules and subcommands are used.
"""

import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import groupby, pairwise, takewhile
from pathlib import PurePosixPath
from typing import NamedTuple

_LONGEST = 40
_DEEPEST = 5  # shell lines within shell lines


class _Wrapper(NamedTuple):
    """A program that runs the rest of its arguments."""

    words: str  # a pattern for its name, and for the subcommand that does so
    valued: str = ""  # its options that take the next word as their value
    operands: int = 0  # its own arguments, between the options and the command
    takes_line: bool = False  # -c gives it a shell line in place of a command


_DOCKER = (
    "-e -f -H -h -l -m -p -u -v -w --add-host --cap-add --context --cpus --device --dns --entrypoint --env --env-file"
    " --file --hostname --index --label --log-driver --memory --mount --name --net --network --platform --profile"
    " --project-directory --project-name --publish --pull --tmpfs --user --volume --volumes-from --workdir"
)
_ENVIRONMENTS = (
    "-C -e -f -n -p -P --cwd --directory --env-file --environment --extra --from --group --manifest-path --name"
    " --package --prefix --project --python --spec --with"
)
_WRAPPERS = (
    _Wrapper("sudo|doas", "-C -D -g -h -p -R -r -T -t -U -u --chdir --group --prompt --user"),
    _Wrapper("su|runuser", "-g -G -s --group --shell", 1, takes_line=True),
    _Wrapper("env", "-C -u --chdir --unset"),
    _Wrapper("nice|ionice", "-c -n --adjustment --class --classdata"),
    _Wrapper("time", "-f -o --format --output"),
    _Wrapper("timeout", "-k -s --kill-after --signal", 1),
    _Wrapper("flock", "-E -w --conflict-exit-code --timeout --wait", 1, takes_line=True),
    _Wrapper("lockf|setlock|envdir|gosu|su-exec|setuidgid|chroot|chrt|taskset", "-t", 1),
    _Wrapper("exec|nohup|setsid|chronic|cronic|nocache|unbuffer|busybox|caffeinate|run-one|run-this-one|eatmydata"),
    _Wrapper("stdbuf|chpst|cpulimit|lockrun|xvfb-run", "-e -f -i -l -n -o -s -u --lockfile"),
    _Wrapper("systemd-cat|systemd-run", "-E -p -t -u --identifier --priority --property --setenv --slice --unit"),
    _Wrapper("sshpass", "-d -f -p -P"),
    _Wrapper("runitor", "-api-url -ping-key -slug -uuid"),
    _Wrapper("cronitor exec|direnv exec|scl enable", "-k --api-key", 1),
    _Wrapper("(pipenv|poetry|uv|pdm|hatch|rye|pixi|pipx|conda|mamba|micromamba|dotenv|honcho) run", _ENVIRONMENTS),
    _Wrapper("uvx|npx|(bundle|rbenv|pyenv|asdf|pnpm) exec", _ENVIRONMENTS),
    _Wrapper("(docker|podman)([ -]compose| container)? (exec|run)", _DOCKER, 1),
    _Wrapper("kubectl exec", "-c -n --container --context --kubeconfig --namespace", 1),
    _Wrapper("ssh", "-b -c -D -E -F -i -J -L -l -m -o -p -R -S", 1),
)

_BEFORE_A_PROGRAM = r"(?s)\w+=.*|[{!]|if|then|else|elif|while|until|do"
_NOT_A_JOB = r"cd|pushd|\[\[?|test|command|type|sleep|export|source|\.|set|umask|ulimit|for|case|fi|done|esac|\}|exit|:"
_HELPERS = (  # these name a line only if nothing else in it does
    r"mkdir|touch|echo|printf|date|rm|mv|cp|ln|chmod|chown|cat|tee|logger|true|false|yes|which|pgrep|pidof|ps|grep"
    r"|mountpoint|ping|curl|wget|mailx?|ts|gzip|head|tail|on_ac_power|python|perl|flock|sudo"
)
_SHELLS = r"(ba|da|z|k)?sh"
_INTERPRETERS = rf"(python|pypy|php|perl|ruby|node|nodejs|java|lua|Rscript|{_SHELLS})[0-9.]*(-cli|-cgi)?"
_INLINE_CODE = {"php": "-r", "perl": "-[a-z]*[eE]", "python": "-[A-Za-z]*c", "pypy": "-[A-Za-z]*c"}
_SCRIPT = r"[\w./ ${}~-]+\.(py|php|pl|rb|js|sh)|([\w./ ${}~-]*/)?(artisan|console)"
_WITH_SUBCOMMANDS = (
    r"manage|django|django-admin|flask|artisan|console|occ|drush|magento|wp|composer|rake|rails|npm|yarn|pnpm"
    r"|git|make|docker|podman|systemctl|service|certbot|restic|borg|rclone|apt|apt-get"
)
_COMMON_SCRIPTS = r"__main__|main|run|start|index|app|cron|job|script"


def name_for(command: str, variables: Mapping[str, str] | None = None) -> str:
    """`variables` are those of the crontab, which may name a program."""
    names = list(_names(command, variables or {}, _DEEPEST))
    name = next((name for name in names if not re.fullmatch(_HELPERS, name)), names[0] if names else "")
    return "-".join(re.findall(r"\w+", name.lower()))[:_LONGEST].rstrip("-") or "job"


def _names(line: str, variables: Mapping[str, str], depth: int) -> Iterator[str]:
    for words in _simple_commands(line) if depth else ():
        yield from _names_of_command(words, variables, depth)


def _simple_commands(line: str) -> Iterator[list[str]]:
    # What is substituted may be part of a variable's value, and is never the point of the line.
    line = re.sub(r"\$\(\(.*?\)\)|\$\([^()]*\)|`[^`]*`", "_", line[:2000])
    line = re.sub(r"""(?:(?<!\S)[0-9&])?[<>]{1,3}&?\s*(?:"[^"]*"|'[^']*'|[^\s;&|()'"]+)""", " ", line)  # redirections
    lexer = shlex.shlex(line, posix=True, punctuation_chars=";&|()")
    lexer.whitespace_split, lexer.commenters = True, ""
    words = takewhile(lambda word: not word.startswith("#"), lexer)
    with suppress(ValueError):  # an unclosed quote is for the shell to complain of
        for is_separator, command in groupby(words, lambda word: bool(re.fullmatch(r"[;&|()]+", word))):
            if not is_separator:
                yield list(command)


def _names_of_command(words: list[str], variables: Mapping[str, str], depth: int) -> Iterator[str]:
    wrapper_name = None
    while words:
        first, *rest = words
        if re.fullmatch(_BEFORE_A_PROGRAM, first):
            words = rest
        elif variable := re.fullmatch(r"\$\{?(\w+)\}?", first):
            if value := variables.get(variable[1]):
                variables = {name: text for name, text in variables.items() if name != variable[1]}
                yield from _names(f"{value} {shlex.join(rest)}", variables, depth - 1)
                return
            words = rest if rest and re.fullmatch(_SCRIPT, rest[0]) else [variable[1], *rest]
        elif unwrapped := _unwrap(words):
            wrapper_name, words = unwrapped
        elif re.fullmatch(_SHELLS, PurePosixPath(first).name) and (line := _after(r"-[a-z]*c", rest)):
            yield from _names(line, variables, depth - 1)
            return
        else:
            if not re.fullmatch(_NOT_A_JOB, PurePosixPath(first).name or first):
                yield _name_of_program(first, rest)
            return
    if wrapper_name:
        yield wrapper_name


def _unwrap(words: list[str]) -> tuple[str, list[str]] | None:
    """If the first word is a wrapper: a name for it, and the command that it runs."""
    program = PurePosixPath(words[0]).name
    for wrapper in _WRAPPERS:
        called, rest = program, _past_options(words[1:], wrapper.valued)
        while rest and called.count(" ") < 2 and not re.fullmatch(wrapper.words, called):
            called, rest = f"{called} {rest[0]}", _past_options(rest[1:], wrapper.valued)
        if not re.fullmatch(wrapper.words, called):
            continue
        command = _past_options(rest[wrapper.operands :], wrapper.valued)
        own = words[: len(words) - len(command) + 1]
        if wrapper.takes_line and (line := _after("-[a-z]*c|--command", own)):
            return called, ["sh", "-c", line]
        if called in ("ssh", "scl enable") and len(command) == 1:
            return called, ["sh", "-c", *command]
        if wrapper.valued is _DOCKER and rest:
            # An image with an entry point is given arguments, not a program, and is the job itself.
            image = PurePosixPath(rest[0]).name.partition(":")[0]
            is_program = command and command == rest[1:] and ("exec" in called or _looks_like_a_program(command[0]))
            return image, command if is_program else []
        return called, command
    return None


def _looks_like_a_program(word: str) -> bool:
    return bool(re.fullmatch(f"(.*/)?({_INTERPRETERS}|{_WITH_SUBCOMMANDS}|bundle|poetry|pipenv|uv)|{_SCRIPT}", word))


def _past_options(words: list[str], valued: str) -> list[str]:
    index = 0
    while index < len(words) and (word := words[index]).startswith("-"):
        last_of_several = f"-{word[-1]}" if re.fullmatch(r"-[A-Za-z]{2,3}", word) else word  # as in `sudo -Hu NAME`
        index += 2 if last_of_several in valued.split() else 1
    return words[index:]


def _after(option: str, words: list[str]) -> str | None:
    """The value of the first option that matches a pattern."""
    return next((value for word, value in pairwise(words) if re.fullmatch(option, word)), None)


def _name_of_program(program: str, arguments: list[str]) -> str:
    if interpreter := re.fullmatch(_INTERPRETERS, PurePosixPath(program).name):
        language = interpreter[1]
        if language == "python":  # -mNAME is -m NAME
            arguments = [part for word in arguments for part in re.split(r"(?<=^-m)(?=.)", word)]
        rest = _past_options(arguments, {"php": "-c -d", "java": "-cp -classpath"}.get(language, "-I -o -r -W -X"))
        options = arguments[: len(arguments) - len(rest)]
        inline = _INLINE_CODE.get(language, "-[a-z]*c" if re.fullmatch(_SHELLS, language) else "-[ep]|--eval")
        if not rest or any(re.match(f"{inline}|-s?$", option) for option in options):
            return language
        program, *arguments = rest
        if language == "python" and options and options[-1].endswith("m"):
            program = program.replace(".", "-")  # a module, whose last part is no file extension
    elif PurePosixPath(program).name == "run-parts" and (folder := _past_options(arguments, "-a -u --arg --umask")):
        return PurePosixPath(folder[0]).name
    path = PurePosixPath(program)
    if re.fullmatch(_COMMON_SCRIPTS, path.stem) and re.fullmatch(r"(?!s?bin$)\w[\w.-]*", path.parent.name):
        return f"{path.parent.name}-{path.stem}"
    if re.fullmatch(_WITH_SUBCOMMANDS, path.stem):
        words = [word for word in arguments if not re.fullmatch(r"--[\w-]+=.*|-q|--quiet", word)]
        words = words[1:] if words[:1] == ["run"] and path.stem in ("npm", "yarn", "pnpm") else words
        if words and re.fullmatch(r"[a-z][a-z0-9_:-]*", words[0]):
            return f"{path.stem}-{words[0]}"
    return path.stem
