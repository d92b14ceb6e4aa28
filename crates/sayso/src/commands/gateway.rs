//! `sayso stdio` and `sayso serve`

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use sayso_core::{
    Applied, Bundle, Caller, Problem, STANDING_RUN, check_name,
    tool::{Definitions, ServerDefinition},
};
use sayso_inspector::Inspector;
use sayso_mcp::{Gateway, Servers, door};
use sayso_runtime::{ApplyError, Runtime, StoreError};
use sayso_store::{Reader, sqlite};
use serde_json::json;
use tokio::{
    net::{TcpListener, lookup_host},
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;

use crate::{
    agents::relay,
    draft::{Draft, observe_warnings},
    failure::{Failure, Result},
    project::{Files, Project, administrator},
    ui,
};

/// A client is waiting, so a slower server is left to its first contact.
const APPLY_PATIENCE: Duration = Duration::from_secs(4);

#[derive(clap::Args)]
#[command(after_help = "\
Example, in an MCP client's config:
  { \"command\": \"sayso\", \"args\": [\"stdio\", \"--as\", \"my-agent\", \"--config\", \"/path/to/sayso.toml\"] }")]
pub struct StdioArgs {
    /// The caller's name in policy and in the log
    #[arg(long = "as", value_name = "CALLER", value_parser = check_name)]
    caller: String,
    /// Expose only this server, under its tools' own names
    #[arg(long, value_name = "NAME")]
    server: Option<String>,
    /// The run that the calls belong to
    #[arg(long, value_name = "NAME", default_value = STANDING_RUN, value_parser = check_name)]
    run: String,
}

#[derive(clap::Args)]
#[command(after_help = "\
Serves /mcp (every server), /mcp/SERVER (one), the API at /v1, /openapi.json, /healthz, and the Inspector at /.

Examples:
  sayso key add --caller my-agent     prints a token for `Authorization: Bearer TOKEN`
  sayso serve --listen 127.0.0.1:7878")]
pub struct ServeArgs {
    /// HOST:PORT, or a port on loopback; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7878")]
    listen: String,
    /// Apply the files at every start, as a container needs
    #[arg(long)]
    apply: bool,
    /// Accept browsers from this origin too, such as https://agents.example.com
    #[arg(long, value_name = "ORIGIN")]
    origin: Vec<String>,
    /// Listen beyond loopback, though tokens then cross the network unencrypted
    #[arg(long)]
    allow_plaintext: bool,
    /// For an SDK that starts sayso: print the address and a token for this local caller, and stop when stdin closes
    #[arg(long, value_name = "CALLER", value_parser = check_name)]
    embedded: Option<String>,
}

/// When a gateway applies the files itself.
#[derive(Clone, Copy, PartialEq)]
pub enum Applying {
    /// If nothing is applied yet.
    Once,
    Always,
    /// Always, for a program that is about to register its tools.
    ForHost,
}

pub async fn stdio(project: &Project, args: StdioArgs) -> Result {
    if relay::is_inside() {
        return Ok(relay::Request::Gateway { server: args.server }.relay(io::stdin(), io::stdout())?);
    }
    let gateway = start(project, args.server.as_deref(), Applying::Once).await?;
    let caller = Caller::local(&args.caller).in_run(&args.run);
    let served = door::stdio::serve(gateway.clone(), caller, args.server.as_deref(), on_signal()?).await;
    gateway.runtime().close().await;
    Ok(served?)
}

pub async fn serve(project: &Project, args: ServeArgs) -> Result {
    let listener = bind(&args).await?;
    let applying = match (args.apply, &args.embedded) {
        (false, _) => Applying::Once,
        (true, None) => Applying::Always,
        (true, Some(_)) => Applying::ForHost,
    };
    let gateway = start(project, None, applying).await.map_err(|failure| match args.embedded {
        Some(_) => failure.told_to_parent(),
        None => failure,
    })?;
    let (url, stop) = (format!("http://{}", listener.local_addr()?), on_signal()?);
    if let Some(caller) = &args.embedded {
        ui::json(&json!({ "url": url, "token": gateway.runtime().embed(Caller::local(caller)) }))?;
        // The parent's end of the pipe closes however it ends.
        let stop = stop.clone();
        std::thread::spawn(move || {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            stop.cancel();
        });
    } else {
        log::info!("serving MCP at {url}/mcp, the API at {url}/v1 and the Inspector at {url}/");
        if project.json {
            ui::json(&json!({ "url": url }))?;
        }
    }
    let (store, key) =
        (std::path::absolute(project.store_path()?)?, gateway.runtime().store().signer().public().clone());
    let open = move || {
        sqlite::open_reader(&store)?.map(Reader::new).ok_or(StoreError::Unusable("it is gone".into()))
    };
    sayso_server::serve(
        listener,
        gateway.clone(),
        args.origin,
        Some(Inspector::new(Box::new(open), key)),
        stop,
    )
    .await;
    gateway.runtime().close().await;
    Ok(())
}

async fn bind(args: &ServeArgs) -> Result<TcpListener> {
    let given = &args.listen;
    let address = given
        .trim_start_matches(':')
        .parse::<u16>()
        .map_or(given.clone(), |port| format!("127.0.0.1:{port}"));
    let unusable = |error| {
        Failure::usage(format!("cannot listen on `{given}`: {error}"))
            .with_help("give --listen a free HOST:PORT")
    };
    let addresses: Vec<SocketAddr> = lookup_host(address).await.map_err(unusable)?.collect();
    if !args.allow_plaintext && !addresses.iter().all(|address| address.ip().is_loopback()) {
        return Err(Failure::usage(format!(
            "`{given}` is not a loopback address, and sayso serves plain HTTP"
        ))
        .with_help("put a TLS proxy in front of a loopback address, or add --allow-plaintext"));
    }
    TcpListener::bind(&addresses[..]).await.map_err(unusable)
}

pub async fn start(project: &Project, only: Option<&str>, applying: Applying) -> Result<Arc<Gateway>> {
    let (runtime, servers) = (project.runtime().await?, Servers::new(only.map(str::to_owned)));
    if let Err(failure) = prepare(project, &runtime, &servers, only, applying).await {
        servers.stop().await;
        // A gateway that cannot start has a bad config, whichever file is at fault.
        return Err(if let Failure::Refused(problems) = failure {
            Failure::Usage(problems)
        } else {
            failure
        });
    }
    ui::notices::serving();
    crate::notify::install(&runtime, std::path::absolute(project.store_path()?)?);
    observe_warnings(&runtime.applied()).iter().for_each(|warning| log::warn!("{warning}"));
    Ok(Gateway::start(runtime, servers))
}

async fn prepare(
    project: &Project,
    runtime: &Runtime,
    servers: &Servers,
    only: Option<&str>,
    applying: Applying,
) -> Result {
    let (current, apply) = (runtime.applied(), applying != Applying::Once);
    if apply || current.version() == 0 {
        let files = project.files()?;
        let known = if applying == Applying::ForHost {
            &without_outdated(&files, current.bundle())
        } else {
            current.bundle()
        };
        let draft = Draft::gather(&files, known, Default::default(), servers, APPLY_PATIENCE).await?;
        draft.accept(project.json)?;
        while draft.applied.bundle() != runtime.applied().bundle()
            && (apply || runtime.applied().version() == 0)
        {
            match runtime
                .apply(runtime.applied().version(), draft.applied.bundle().clone(), &administrator())
                .await
            {
                // Gateways that start together race to be first.
                Err(ApplyError::Overtaken) => drop(runtime.refresh().await?),
                applied => {
                    applied?;
                    let note = if apply { "" } else { " Later changes to the files need `sayso apply`." };
                    log::info!("applied version {}: {}.{note}", runtime.applied().version(), draft.summary());
                }
            }
        }
    } else if project.has_config() && !project.files().is_ok_and(|files| files.are_applied(current.bundle()))
    {
        log::warn!(
            "the files differ from version {}, which stays in force; `sayso apply` shows the changes",
            current.version()
        );
    }
    let applied = runtime.applied();
    match only.filter(|only| !applied.config().servers.contains_key(*only)) {
        Some(only) => {
            let problem = Problem::error(format!("no server `{only}` is applied"));
            Err(Failure::Usage(vec![problem.suggest(only, applied.config().servers.keys())]))
        }
        None => Ok(()),
    }
}

/// New rules may fit only new versions of hosted tools, which the program that started this cannot register
/// until it has. The old ones that do not fit are left out, and the rules are checked as each is registered.
fn without_outdated(files: &Files, current: &Bundle) -> Bundle {
    let fits = |servers: Definitions| {
        Applied::new(0, files.bundle(servers))
            .is_ok_and(|it| !it.problems(None).iter().any(Problem::is_error))
    };
    let mut kept = current.clone();
    if fits(current.servers.clone()) {
        return kept;
    }
    for (server, definition) in kept
        .servers
        .iter_mut()
        .filter(|(name, _)| files.config.servers.get(*name).is_some_and(|it| it.hosted))
    {
        definition.tools.retain(|name, tool| {
            let alone = ServerDefinition { tools: [(name.clone(), tool.clone())].into(), ..Default::default() };
            let is_kept = fits([(server.clone(), alone)].into());
            if !is_kept {
                log::warn!("the files do not fit `{server}.{name}` as it was registered, so it must be registered again");
            }
            is_kept
        });
    }
    kept
}

pub fn on_signal() -> Result<CancellationToken> {
    let stop = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()] {
        let (mut signals, stop) = (signal(kind)?, stop.clone());
        tokio::spawn(async move {
            signals.recv().await;
            stop.cancel();
        });
    }
    Ok(stop)
}
