//! What is known of common programs. Each list is names with spaces between them.

use std::collections::BTreeSet;

use super::{code::INTERPRETERS, command::Run, git, wrappers};
use crate::parts::{Risk, sql};

/// They change nothing, and their arguments are no files.
pub(super) const TEXT: &str = "echo printf true false : test [ pwd sleep date whoami id uname arch which type seq expr basename dirname nproc ps pgrep \
    pidof lsof free uptime tty tr wait exit return break continue set printenv kill";
/// They look at files, and show nothing that is in them.
pub(super) const LOOK: &str = "ls stat du df tree realpath readlink wc";
pub(super) const READ: &str = "cat head tail less more nl tac rev od xxd hexdump strings base64 base32 cut sort uniq shuf diff cmp comm paste join column \
    fold fmt expand pr iconv bat file md5sum sha1sum sha256sum shasum cksum zcat";
pub(super) const WRITE: &str =
    "rm rmdir unlink shred touch mkdir mkfifo truncate tee sponge trash trash-put rimraf";
/// Their first operand is a subcommand, so they run a command only after one of `RUNS_MORE`.
pub(super) const FAMILIES: &str = "npm pnpm yarn pip pip3 pipx uv poetry pdm pipenv conda mamba cargo rustup go docker podman docker-compose kubectl helm gh \
    make just terraform aws gcloud az brew apt apt-get gem bundle composer mvn gradle dotnet pytest ruff mypy eslint prettier tsc man mise direnv twine";
pub(super) const RUNS_MORE: &str = "run exec x dlx uninstall remove --";
const OTHERS: &str = "sayso git find grep rg sed awk cp mv ln rsync scp curl wget tar zip dd chmod chown eval python3 npx uvx bunx";

/// A program, or several, and the subcommands that carry the risk. Commas part those, and none means always.
#[rustfmt::skip]
const RISKS: &[(Risk, &str, &str)] = {
    use Risk::*;
    &[
        (Publishes, "npm pnpm yarn bun cargo uv poetry pdm hatch flit maturin lerna changeset vsce ovsx deno jsr pod gradle gradlew", "publish,pub,publ,unpublish,deprecate,yank,owner,dist-tag"),
        (Publishes, "twine maturin", "upload"),
        (Publishes, "docker podman docker-compose helm gem nuget dotnet oras", "push"),
        (Publishes, "npm pnpm yarn make just mvn mvnw netlify firebase wrangler fly flyctl serverless sls cdk sam gcloud", "deploy,release,publish"),
        (Publishes, "gh", "release create,release upload,release edit,gist create,repo create,repo edit,pr merge,secret set,workflow run,ssh-key add"),
        (Publishes, "terraform tofu pulumi kubectl helm", "apply,up,install,upgrade,replace,patch,scale"),
        (Publishes, "aws gsutil gcloud rclone", "cp,sync,mv,copy,rsync"),
        (Publishes, "vercel semantic-release goreleaser gh-pages np scp sftp ssh ftp ncat netcat socat telnet sendmail mail ngrok cloudflared", ""),
        (Destroys, "gh", "repo delete,repo archive,release delete,secret delete,issue delete"),
        (Destroys, "docker podman", "system prune,volume prune,volume rm"),
        (Destroys, "terraform tofu pulumi cdk kubectl helm gcloud az aws gsutil fly flyctl heroku", "destroy,delete,uninstall,drain,rm,rb,terminate-instances"),
        (Destroys, "prisma rails rake supabase", "migrate reset,db reset,db:drop,db:reset"),
        (Destroys, "redis-cli", "flushall,flushdb"),
        (Destroys, "dropdb mkfs wipefs fdisk parted", ""),
        (Administers, "sudo doas su pkexec shutdown reboot halt poweroff mount umount useradd userdel usermod passwd chsh chattr iptables at chroot nsenter", ""),
        // Another agent may be started with no hooks.
        (Administers, "claude codex gemini cursor-agent", ""),
        (Administers, "systemctl launchctl service", "start,stop,restart,enable,disable,mask,load,unload,bootstrap"),
        (Reveals, "gh gcloud az heroku npm", "auth token,auth print-access-token,auth print-identity-token,account get-access-token,auth:token,token"),
        (Reveals, "aws", "configure get,configure export-credentials,get-secret-value,get-session-token"),
        (Reveals, "kubectl", "get secret,get secrets,config view"),
        (Reveals, "security secret-tool pass op vault gpg", "find-generic-password,find-internet-password,dump-keychain,lookup,show,read,kv get"),
    ]
};

pub(super) fn has(list: &str, name: &str) -> bool {
    !name.is_empty() && list.split(' ').any(|it| it == name)
}

/// Whether it is worth analysing as a command, where it stands among another program's arguments.
pub(super) fn is_known(name: &str) -> bool {
    let name = name.split('@').next().unwrap_or_default();
    let lists = [READ, WRITE, OTHERS, FAMILIES, INTERPRETERS, wrappers::SHELLS].into_iter();
    lists
        .chain(wrappers::WRAPPERS.map(|it| it.0))
        .chain(RISKS.iter().map(|it| it.1))
        .any(|list| has(list, name))
        && !has("file join expand command time service pass at mail pr fmt", name)
}

pub(super) fn only_reads(run: Run<'_>) -> bool {
    match run.name {
        "git" => git::only_reads(run),
        "find" => !run
            .args
            .iter()
            .any(|it| has("-delete -exec -execdir -ok -okdir -fprint -fprint0 -fprintf -fls", &it.pattern)),
        "cd" | "grep" | "egrep" | "fgrep" | "rg" | "jq" => true,
        "uniq" | "xxd" => run.operands("").len() < 2,
        "kill" | "set" | "less" | "more" | "bat" => false,
        "date" | "tree" | "sort" | "file" => !run.has("-s -o -C --set --output --compress-program --compile"),
        name => has(TEXT, name) || has(LOOK, name) || has(READ, name),
    }
}

pub(super) fn risks(run: Run<'_>) -> BTreeSet<Risk> {
    let operands: Vec<_> =
        Run { args: run.args.split(|it| it.pattern == "--").next().unwrap_or_default(), ..run }
            .operands("")
            .iter()
            .take(5)
            .map(|it| it.text().to_lowercase().replace("deploy:", "deploy ").replace("release:", "release "))
            .collect();
    let (name, line) =
        (run.name.split(['@', '.']).next().unwrap_or_default(), format!(" {} ", operands.join(" ")));
    let is_rehearsal = run.is_rehearsal(false) && !has("sudo doas su ssh", name);
    let adds_package = has("npm pnpm yarn bun cargo uv poetry", name)
        && operands.first().is_some_and(|it| has("install i add test view info", it));
    let listed = RISKS.iter().filter(|(_, names, steps)| {
        has(names, name)
            && !is_rehearsal
            && !adds_package
            && steps.split(',').any(|it| it.is_empty() || line.contains(&format!(" {it} ")))
    });
    listed.map(|it| it.0).chain(by_options(run)).collect()
}

fn by_options(run: Run<'_>) -> Option<Risk> {
    let methods =
        || run.values("-X --request --method").iter().any(|it| !has("GET HEAD", &it.pattern.to_uppercase()));
    let starts = |word: &str| run.operands("").first().is_some_and(|it| it.pattern == word);
    let is_outward = || {
        let found = addresses(run);
        found.is_empty() || !found.iter().all(|it| is_loopback(it))
    };
    let (risk, holds) = match run.name {
        "git" => return git::risk(run),
        "curl" => {
            let sends = ["-d", "--data", "-F", "--form", "-T", "--upload", "--json", "-K", "--config"];
            let in_cluster =
                |it: &str| !it.starts_with("--") && it.len() < 6 && it.ends_with(['d', 'F', 'T']);
            let sends =
                run.args.iter().filter(|it| it.is_option()).any(|arg| {
                    sends.iter().any(|it| arg.pattern.starts_with(it)) || in_cluster(&arg.pattern)
                });
            (Risk::Publishes, (sends && !run.has("-G --get") || methods()) && is_outward())
        }
        "wget" => (
            Risk::Publishes,
            (run.has("--post-data --post-file --body-data --body-file") || methods()) && is_outward(),
        ),
        "http" | "https" | "xh" => {
            (Risk::Publishes, (run.operands("").len() > 1 || run.stdin.is_some()) && is_outward())
        }
        "nc" => (Risk::Publishes, !run.has("-z")),
        "rsync" => (Risk::Publishes, run.operands("").last().is_some_and(|it| it.pattern.contains(':'))),
        "gh" if run.args.get(1).is_some_and(|it| it.pattern == "graphql") => (
            Risk::Publishes,
            run.has("--input")
                || run
                    .args
                    .iter()
                    .any(|it| it.pattern.contains("mutation") || it.pattern.contains("=@") || !it.is_known()),
        ),
        "gh" if starts("api") => (
            Risk::Publishes,
            methods() || run.has("-f -F --field --raw-field --input") && !run.has("-X --method"),
        ),
        "gh" => (Risk::Reveals, run.has("--show-token") || starts("auth") && run.has("-t")),
        "docker" | "docker-compose" if run.operands("").iter().any(|it| it.pattern == "down") => {
            (Risk::Destroys, run.has("-v --volumes"))
        }
        "docker" | "docker-compose" if run.args.last().is_some_and(|it| it.pattern == "config") => {
            (Risk::Reveals, true)
        }
        "docker" | "podman" if run.has("--push") => (Risk::Publishes, true),
        "docker" | "podman" => (
            Risk::Administers,
            run.has("--privileged")
                || run
                    .values("-v --volume")
                    .iter()
                    .any(|it| it.pattern.starts_with("/:") || it.pattern.contains("docker.sock")),
        ),
        "gpg" => (Risk::Reveals, run.args.iter().any(|it| it.pattern.starts_with("--export-secret"))),
        "crontab" => (Risk::Administers, !run.has("-l")),
        "kill" => {
            (Risk::Administers, run.args.len() > 1 && run.args.last().is_some_and(|it| it.pattern == "-1"))
        }
        "psql" | "mysql" | "mariadb" | "sqlite3" | "duckdb" => (
            Risk::Destroys,
            run.args
                .iter()
                .chain(run.stdin)
                .chain(&run.values("-e -c --execute --command"))
                .take(32)
                .any(|it| it.pattern.contains(' ') && sql::destroys(&it.text())),
        ),
        _ => return None,
    };
    holds.then_some(risk)
}

/// With a scheme, if it was written without one.
pub(super) fn addresses(run: Run<'_>) -> Vec<String> {
    let valued = "-o -O -d -F -H -X -T -w -u -A -e -b -c -D -m --output --data --data-raw --data-binary --data-urlencode --form --header --json --request --upload-file --write-out --max-time";
    let operands = run.operands(if run.name == "curl" { &valued[6..] } else { valued });
    let with_scheme = |text: String| {
        let host = text.split(['/', ':']).next().unwrap_or_default();
        let is_host = host == "localhost"
            || host.contains('.') && !host.starts_with('.') && !host.contains([' ', '=', '@']);
        if text.contains("://") { Some(text) } else { is_host.then(|| format!("http://{text}")) }
    };
    let outputs = run.values("-o");
    let given = operands.into_iter().filter(|it| !outputs.contains(it)).cloned().chain(run.values("--url"));
    given.filter_map(|it| with_scheme(it.text().into_owned())).collect()
}

pub(super) fn is_loopback(address: &str) -> bool {
    url::Url::parse(address)
        .is_ok_and(|url| url.host_str().is_some_and(|host| has("localhost 127.0.0.1 0.0.0.0 [::1]", host)))
}
