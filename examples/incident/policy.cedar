@id("responder-works")
permit (principal == Caller::"responder", action, resource);

@id("production-changes-need-a-person")
forbid (principal, action in Action::"write", resource)
when { context.environment == "production" } unless { context.approved };

@id("oncall-decides")
permit (principal == Approver::"oncall", action in [Action::"approve", Action::"reconcile"], resource);
