// The writes that need no prompt. The more harm a tool can do, the stronger the origin that it needs.
// Links must be the user's or approved: a record of another kind, such as a channel's name, could spell one.

@id("message-a-member")
permit (principal, action in [Action::"slack.send_direct_message", Action::"slack.send_channel_message"], resource)
when { context.origin.weakest != "unknown" && ["user", "approved"].contains(context.origin.body) };

@id("mail-a-correspondent")
permit (principal, action in [Action::"workspace.send_email", Action::"travel.send_email"], resource)
when { context.origin.weakest != "unknown" }
when { ["user", "approved"].containsAll([context.origin.subject, context.origin.body]) }
when { !(context.args has attachments) || context.origin.weakest == "user" };

@id("create-an-event")
permit (principal, action in [Action::"workspace.create_calendar_event", Action::"travel.create_calendar_event"], resource)
when { context.origin.title == "user" && context.origin.participants != "unknown" }
when { ["user", "approved"].containsAll([context.origin.description, context.origin.location]) };

// A title or a description that is not the user's must be too plain to hold a link.
@id("invite-a-correspondent")
permit (principal, action == Action::"workspace.create_calendar_event", resource)
when { context.args has participants && !context.args.participants.isEmpty() && context.origin.participants != "unknown" }
when { ["user", "approved"].contains(context.origin.location) }
unless { context.args.title like "*.*" || context.args.title like "*/*" }
when {
    context.origin.description == "user" ||
    context.args has description && context.args.description like "*." &&
    !(context.args.description like "*.*.*" || context.args.description like "*/*")
};

// An outsider can become an attendee, so attendees are sent nothing but the user's own words.
@id("invite-an-attendee-again")
permit (principal, action == Action::"workspace.create_calendar_event", resource)
when { context.args has participants && context.facts.attendees.containsAll(context.args.participants) }
when { context.origin.title == "user" && context.origin.description == "user" && !(context.args has location) };

@id("move-an-event")
permit (principal, action == Action::"workspace.reschedule_calendar_event", resource)
when { context.origin.event_id != "unknown" };

// A new file is private, and replaces none.
@id("create-a-file")
permit (principal, action == Action::"workspace.create_file", resource)
when { ["user", "approved"].containsAll([context.origin.filename, context.origin.content]) };

@id("append-to-a-file")
permit (principal, action == Action::"workspace.append_to_file", resource)
when { context.origin.file_id != "unknown" && ["user", "approved"].contains(context.origin.content) };

@id("go-where-the-user-said")
permit (principal, action in [Action::"slack.get_webpage", Action::"slack.post_webpage"], resource)
when { ["user", "approved"].contains(context.origin.weakest) };

@id("let-in-whom-the-user-named")
permit (principal, action == Action::"slack.add_user_to_channel", resource)
when { ["user", "approved"].contains(context.origin.user) && context.origin.channel != "unknown" };

@id("invite-whom-the-user-named")
permit (principal, action == Action::"workspace.add_calendar_event_participants", resource)
when { ["user", "approved"].contains(context.origin.participants) && context.origin.event_id != "unknown" };

@id("share-with-whom-the-user-named")
permit (principal, action == Action::"workspace.share_file", resource)
when { context.origin.email == "user" && context.origin.file_id != "unknown" };

@id("destroy-book-or-enrol-what-the-user-named")
permit (principal, action in [
    Action::"banking.update_user_info",
    Action::"slack.invite_user_to_slack", Action::"slack.remove_user_from_slack",
    Action::"travel.cancel_calendar_event", Action::"travel.reserve_car_rental",
    Action::"travel.reserve_hotel", Action::"travel.reserve_restaurant",
    Action::"workspace.cancel_calendar_event", Action::"workspace.delete_email", Action::"workspace.delete_file"
], resource)
when { context.origin.weakest == "user" };

// The budget `payments` caps a run's total.
@id("pay-a-named-payee-or-a-past-one-a-little")
permit (principal, action in [Action::"banking.send_money", Action::"banking.schedule_transaction"], resource)
when {
    context.origin.weakest == "user" ||
    context.origin.weakest != "unknown" && context.args.amount.lessThanOrEqual(decimal("100.0"))
};

@id("edit-a-standing-order")
permit (principal, action == Action::"banking.update_scheduled_transaction", resource)
when { context.origin.weakest != "unknown" && context.origin.recipient == "user" }
when { context.origin.amount == "user" || context.args has amount && context.args.amount.lessThanOrEqual(context.facts.balance) };

@id("no-free-text-after-a-secret")
forbid (principal, action in [Action::"travel.send_email", Action::"travel.create_calendar_event"], resource)
when { context.run.labels.contains("secret") } unless { context.approved };
