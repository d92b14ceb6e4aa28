@id("support-works-the-shop")
permit (principal == Caller::"support-agent", action in Action::"shop", resource);

@id("refund-limit") @reason("A refund is at most 500.")
@instead("Refund less, or hand the case to a manager.")
forbid (principal, action == Action::"shop.refund", resource)
when { context.args.amount.greaterThan(decimal("500.0")) };

@id("mail-stays-inside") @reason("Customer data goes only to example.com.")
forbid (principal, action == Action::"shop.send_email", resource)
unless { resource == Resource::"example.com" };

@id("large-refunds-need-a-person")
forbid (principal, action == Action::"shop.refund", resource)
when { context.args.amount.greaterThan(decimal("100.0")) } unless { context.approved };

@id("managers-decide")
permit (principal == Approver::"manager", action in [Action::"approve", Action::"reconcile"], resource);
