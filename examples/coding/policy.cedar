@id("coder-works")
permit (principal == Caller::"coder", action, resource);

@id("a-merge-needs-a-person")
forbid (principal, action == Action::"repo.merge", resource) unless { context.approved };

@id("maintainer-decides")
permit (principal == Approver::"maintainer", action in [Action::"approve", Action::"reconcile"], resource);
