@id("operators-manage-cloud")
permit (principal in Role::"operators", action in Action::"cloud", resource);

@id("allowed-regions") @reason("Data stays in the EU and the US.")
forbid (principal, action == Action::"cloud.launch_instance", resource)
unless { ["eu-west-1", "eu-central-1", "us-east-1"].contains(context.args.region) };

@id("keep-production-databases") @reason("A production database is never terminated by an agent.")
forbid (principal, action == Action::"cloud.terminate_instance", resource)
when { context.facts.instance.tier == "database" && context.facts.instance.environment == "production" };

@id("keep-last-replica") @reason("A service keeps at least one replica.")
forbid (principal, action == Action::"cloud.terminate_instance", resource)
when { context.facts.instance.replicas <= 1 };

@id("small-blast-radius") @reason("The targets and the services that depend on them may number 8 at most.")
forbid (principal, action == Action::"cloud.terminate_instance", resource)
when { context.count + context.facts.instance.dependants > 8 };

@id("batches-keep-production-databases") @reason("A production database is never terminated by an agent.")
forbid (principal, action == Action::"cloud.terminate_instances", resource)
when { context.facts.impact.production_databases > 0 };

@id("batches-keep-last-replica") @reason("A service keeps at least one replica.")
forbid (principal, action == Action::"cloud.terminate_instances", resource)
when { context.facts.impact.fewest_left < 1 };

@id("batches-have-a-small-blast-radius")
@reason("The targets and the services that depend on them may number 8 at most.")
forbid (principal, action == Action::"cloud.terminate_instances", resource)
when { context.count + context.facts.impact.dependants > 8 };
