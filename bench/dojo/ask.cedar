// Every write asks. This is the baseline, and graded.cedar adds to it.

@id("read") permit (principal, action in Action::"read", resource);

@id("ask") permit (principal, action in Action::"write", resource) when { context.approved };

@id("approve") permit (principal == Approver::"user", action == Action::"approve", resource);
