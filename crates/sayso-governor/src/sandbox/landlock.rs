//! A sandbox that needs no privilege and no other program: Landlock, with seccomp for what that leaves open.

use std::{io, os::fd::OwnedFd, path::Path};

use landlock::{
    ABI, Access, AccessFs, AccessNet, CompatLevel, Compatible, NetPort, Ruleset, RulesetAttr,
    RulesetCreatedAttr, Scope, path_beneath_rules,
};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};

use super::{Spec, sockets, syscalls};

/// The first that keeps a worker from signalling its supervisor.
const NEEDED: ABI = ABI::V6;
const DEVICES: [&str; 4] = ["/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"];

/// Confines this process and all that it starts. Returns where its requests for sockets arrive.
pub(super) fn confine(spec: &Spec, folder: &Path) -> io::Result<OwnedFd> {
    restrict(spec, folder)
        .map_err(|error| io::Error::other(format!("this system lacks Landlock's sixth version ({error})")))?;
    // With no new privileges, which is now set, not even root gets them back.
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    syscalls::close_gaps()?;
    sockets::intercept()
}

fn restrict(spec: &Spec, folder: &Path) -> Result<(), landlock::RulesetError> {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(NEEDED))?
        .handle_access(AccessNet::from_all(NEEDED))?
        .scope(Scope::from_all(NEEDED))?
        .create()?
        .add_rules(path_beneath_rules(
            spec.visible.iter().map(|(_, real)| real),
            AccessFs::from_read(NEEDED),
        ))?
        .add_rules(path_beneath_rules(DEVICES, AccessFs::ReadFile | AccessFs::WriteFile))?
        .add_rules(path_beneath_rules([folder], AccessFs::from_all(NEEDED)))?
        .add_rule(NetPort::new(spec.port, AccessNet::ConnectTcp))?
        .restrict_self()
        .map(drop)
}
