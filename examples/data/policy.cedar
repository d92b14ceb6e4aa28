@id("analyst-works")
permit (principal == Caller::"analyst", action, resource);

@id("an-export-needs-a-person")
forbid (principal, action == Action::"warehouse.export", resource) unless { context.approved };

@id("steward-decides")
permit (principal == Approver::"steward", action in [Action::"approve", Action::"reconcile"], resource);
