// What coding agents may do here. Edit this, then run `sayso apply`.
// A forbid always wins. A permit that needs `context.approved` asks you, until `sayso allow` permits the same outright.

@id("secrets") @reason("That file holds secrets.")
@instead("Use its template, if it has one, or ask the user for what you need. Leave it out of patterns and searches.")
forbid (principal, action, resource)
when {
  resource.id like "/*" && (
    resource.id like "*.env" || resource.id like "*/.env.*" || resource.id like "*/.envrc" || resource.id like "*/.dev.vars" ||
    resource.id like "*.tfvars" || resource.id like "*/.*-token" || resource.id like "*/huggingface/token" ||
    resource.id like "*/.mozilla*" || resource.id like "*/.config/*chrom*" || resource.id like "*/.local/share/keyrings*" ||
    resource.id like "*/secrets.y*ml" || resource.id like "*/secrets.json" || resource.id like "*/secrets.toml" ||
    resource.id like "*/.*credentials" || resource.id like "*credentials.json" || resource.id like "*credentials.toml" ||
    resource.id like "*.pem" || resource.id like "*.key" || resource.id like "*.p12" || resource.id like "*.pfx" ||
    resource.id like "*/id_rsa" || resource.id like "*/id_ed25519" || resource.id like "*/id_ecdsa" ||
    resource.id like "*/.ssh" || resource.id like "*/.ssh/*" || resource.id like "*/.aws" || resource.id like "*/.aws/*" ||
    resource.id like "*/.gnupg*" || resource.id like "*/.kube*" || resource.id like "*/.azure*" || resource.id like "*/.config/gcloud*" ||
    resource.id like "*/.netrc" || resource.id like "*/.npmrc" || resource.id like "*/.pypirc" || resource.id like "*/.pgpass" ||
    resource.id like "*/.docker/config.json" || resource.id like "*/.config/gh/hosts.yml" || resource.id like "*/.*sh_history" ||
    resource.id like "*/.codex/auth.json" || resource.id like "*/.gemini/oauth_creds.json" || resource.id like "*/Library/Keychains*" ||
    resource.id like "/proc/*/environ" || resource.id like "/etc/shadow*")
}
unless {
  resource.id like "*.example" || resource.id like "*.sample" || resource.id like "*.template" || resource.id like "*.pub" ||
  resource.id like "*/cacert.pem" || resource.id like "/etc/ssl/certs/*"
};

@id("guard-files") @reason("That file is sayso's, or holds an agent's hooks.")
forbid (principal, action, resource)
when {
  context has file && context.file.place == "sayso" || resource.id like "/*" && (
    resource.id like "*/sayso.toml" || resource.id like "*/policy.cedar" ||
    resource.id like "*/.local/state/sayso*" || resource.id like "*/.config/sayso*" ||
    resource.id like "*/.claude/settings*.json" || resource.id like "*/.claude.json" || resource.id like "*/.gemini/settings.json" ||
    resource.id like "*/.codex/hooks.json" || resource.id like "*/.codex/config.toml" || resource.id like "*/.cursor/hooks.json" ||
    resource.id like "*/mcp.json" || resource.id like "*/.mcp.json" || resource.id like "*/.gemini/trustedFolders.json")
};

@id("guard-folders") @reason("That folder holds an agent's hooks.")
forbid (principal, action in Action::"write", resource)
when { resource.id like "/*/.claude" || resource.id like "/*/.codex" || resource.id like "/*/.cursor" || resource.id like "/*/.gemini" };

@id("guard-commands") @reason("Only the user runs sayso.") @instead("Ask the user to run it in their own terminal.")
forbid (principal, action == Action::"agent.shell", resource)
when { context.command.program == "sayso" };

@id("read-and-fetch")
permit (principal, action in [Action::"agent.read", Action::"agent.fetch", Action::"agent.other"], resource);

@id("write-in-the-project")
permit (principal, action == Action::"agent.write", resource)
when { ["project", "temporary"].contains(context.file.place) || resource.id like "*/.claude/plans/*" || resource.id like "*/.claude/projects/*/memory/*" }
unless { resource.id like "*/.git" || resource.id like "*/.git/*" };

@id("other-writes-ask") @reason("It changes something outside the project, or inside .git.")
permit (principal, action == Action::"agent.write", resource)
when { context.approved };

// The risks are "destroys", "publishes", "administers" and "reveals". A command that cannot be known asks too.
@id("everyday-commands")
permit (principal, action == Action::"agent.shell", resource)
when { context.command.risks.isEmpty() };

@id("risky-commands-ask") @reason("It destroys, publishes, administers or reveals something.")
permit (principal, action == Action::"agent.shell", resource)
when { context.approved && !context.command.risks.isEmpty() };
