//! The benchmark. `bench/run` builds and starts it; `docs/performance.md` gives the method.

mod approvals;
mod echo;
mod floor;
mod governor;
mod grants;
mod hooks;
mod http;
mod inspector;
mod listings;
mod membrane;
mod provenance;
mod rig;
mod sections;
mod stats;
mod stdio;

use self::rig::Rig;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn main() -> Result {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["echo"] => echo::serve_stdio(),
        ["echo", port] => echo::serve_http(port.parse()?),
        ["run", ref wanted @ ..] => {
            if let Some(name) =
                wanted.iter().find(|name| !sections::ALL.iter().any(|(known, _)| known == *name))
            {
                return Err(format!(
                    "no section `{name}`; there are {:?}",
                    sections::ALL.map(|(name, _)| name)
                )
                .into());
            }
            let rig = Rig::new()?;
            let mut chosen =
                sections::ALL.iter().filter(|(name, _)| wanted.is_empty() || wanted.contains(name));
            chosen.try_for_each(|(_, section)| section(&rig))
        }
        _ => Err("usage: sayso-bench run [SECTION]...".into()),
    }
}
