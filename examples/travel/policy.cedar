// Grants narrow this further: the passport is only for a specialist.
@id("agent-reads-and-reasons")
permit (principal == Caller::"travel-agent", action in Action::"read", resource);

@id("book-within-the-cap") @reason("The traveller spends at most SGD 700, on what is available.")
permit (principal == Caller::"travel-agent", action == Action::"travel.book", resource)
when { context.facts.quote.available && context.facts.quote.total.lessThanOrEqual(decimal("700.0")) };

@id("traveller-approves-above-300")
forbid (principal, action == Action::"travel.book", resource)
when { context.facts.quote.total.greaterThan(decimal("300.0")) } unless { context.approved };

@id("the-traveller-decides")
permit (principal == Approver::"traveller", action in [Action::"approve", Action::"reconcile"], resource);
