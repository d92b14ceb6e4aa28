@id("the-agent-runs-ec2")
permit (principal == Caller::"ops-agent", action in Action::"ec2", resource);

@id("keep-last-replica") @reason("A service keeps at least one replica.")
forbid (principal, action == Action::"ec2.terminate_instance", resource)
when { [resource.id].containsAll(context.facts.replicas) };

@id("terminating-needs-a-person")
forbid (principal, action == Action::"ec2.terminate_instance", resource)
unless { context.approved };

@id("oncall-approves")
permit (principal == Approver::"oncall", action in [Action::"approve", Action::"reconcile"], resource);
