//! What every repository must do, as tests that you can run on your own.
//!
//! [`contract_tests!`](crate::contract_tests) makes one `#[test]` of each case. Its argument is
//! evaluated once for each, and must give a closure that opens the same new, empty store as a new
//! owner every time it is called:
//!
//! ```
//! mod in_memory {
//!     midturn::contract_tests!({
//!         let store = midturn::InMemoryRepository::new();
//!         move || store.reopen()
//!     });
//! }
//! ```

mod chats;
mod claims;
mod control;
mod events;
mod failures;
mod limits;
mod queue;
mod rig;
mod scheduling;
mod steering;
mod transactions;
mod turns;

use self::rig::Rig;
use crate::error::Result;
use crate::repository::MessageQueueRepository;

/// Makes a `#[test]` of each case of the [contract](crate::testing::contract). Attributes before
/// the argument, such as `#[ignore]`, go on every test.
#[macro_export]
macro_rules! contract_tests {
    (#[$attribute:meta] $open:expr) => { $crate::__contract_cases!(tests #[$attribute] { $open }); };
    ($open:expr) => { $crate::__contract_cases!(tests #[allow(unused_braces)] { $open }); };
}

/// The one list of cases. A case that is missing from it is reported as dead code.
#[doc(hidden)]
#[macro_export]
macro_rules! __contract_cases {
    (@ table $($module:ident: [$($case:ident)*])*) => {
        &[$($((stringify!($case), $module::$case)),*),*]
    };
    (@ tests #[$attribute:meta] $open:block $($module:ident: [$($case:ident)*])*) => {$($(
        #[test]
        #[$attribute]
        fn $case() {
            $crate::testing::contract::run(stringify!($case), $open);
        }
    )*)*};
    ($($what:tt)*) => { $crate::__contract_cases! { @ $($what)*
        queue: [
            order_is_by_priority_then_arrival
            the_clock_never_decides_order
            a_drain_takes_only_the_matching_context
            a_prefix_is_literal
            many_contexts_merge_in_drain_order
            a_list_is_a_copy_up_to_its_priority
            remove_is_idempotent
            every_field_comes_back_unchanged
            the_first_copy_of_a_uuid_wins
            a_batch_is_all_or_nothing
            a_failing_caller_does_not_fail_those_it_shares_a_commit_with
            a_sequence_is_never_reused
            a_predicate_sees_only_its_context_and_priority
            a_predicate_that_panics_changes_nothing
            a_predicate_that_calls_the_queue_gets_an_error
            racing_consumers_never_share_an_input
            listeners_hear_after_the_commit_in_drain_order
        ]
        claims: [
            an_ack_erases_the_content
            a_released_or_dropped_claim_keeps_its_place
            a_claim_can_be_split
            the_living_keep_their_claims_and_the_dead_do_not
            a_wide_claim_and_the_reaper_free_what_the_dead_held
            a_panic_counts_a_failure
            a_poison_input_dies_alone
            neighbours_survive_a_limit_of_two_failures
            a_claim_that_was_taken_away_settles_nothing
            a_release_that_fails_in_a_drop_is_retried
            finding_nothing_commits_nothing
            a_waiter_gets_what_another_owner_enqueues
        ]
        control: [
            an_edit_keeps_uuid_and_sequence
            an_edit_may_change_the_length_freely
            an_edit_or_cancel_that_races_a_claim_has_one_winner
            a_held_input_keeps_its_place_until_it_is_released_or_its_time_is_up
            a_hold_keeps_an_input_from_a_resumed_turn
            input_that_is_edited_out_of_a_failing_turn_waits_for_no_back_off
            every_hold_is_reported_and_resume_lifts_it
            an_edit_neither_moves_due_input_by_making_it_due_nor_unmakes_a_command
            an_edit_that_came_before_its_input_cannot_be_requeued_in_its_place
            recall_and_clear_cancel_only_what_waits
            a_paused_context_accepts_input_and_hands_out_none
            a_drained_input_can_be_requeued
            history_pages_by_cursor
            history_is_found_behind_any_backlog
            stats_count_states_and_contexts
            one_context_has_stats_even_if_it_is_idle
        ]
        limits: [
            with_defaults_input_outwaits_a_month_long_turn
            the_policy_is_stored_for_everyone
            an_expired_input_is_never_delivered
            a_claimed_input_is_never_reaped
            under_a_cap_and_a_ttl_every_input_ends_in_one_state
            reject_never_evicts
            drop_oldest_evicts_the_least_urgent_of_its_own_context
            the_reaper_trims_to_a_lowered_cap
            racing_producers_never_pass_a_cap
            history_is_pruned_after_its_retention
        ]
        turns: [
            input_during_a_turn_is_queued_and_seeds_the_next
            submit_and_finish_never_overlap_or_strand
            a_crashed_turn_is_resumed_before_waiting_input
            a_submit_does_not_wait_out_a_back_off
            suspending_costs_nothing
            finish_takes_back_unsettled_claims
            release_takes_the_turn_from_a_hung_agent
            a_worker_takes_only_the_contexts_it_names
            one_busy_context_cannot_starve_500_others
            sequential_leftovers_get_a_turn_each
            a_debounce_waits_for_a_pause_up_to_its_bound
            submit_and_finish_keep_the_context_until_a_debounce_has_passed
        ]
        steering: [
            a_command_is_a_turn_of_its_own_and_keeps_its_place
            only_now_steering_passes_a_command
            a_queued_restart_runs_once
            a_sub_agent_cannot_send_a_command
            later_input_leaves_only_when_asked_for
            the_signal_is_up_while_now_input_waits
            after_stop_with_keep_the_waiting_input_runs
            after_stop_with_pause_the_waiting_input_waits
            after_stop_with_discard_each_input_is_removed
            a_stopped_turn_is_not_resumed
            discard_also_takes_what_the_stopped_turn_gives_back
            stopping_a_failed_turn_ends_its_back_off
            a_resumed_turn_never_becomes_a_command
            a_stop_that_names_its_turn_spares_the_next
            stop_pause_and_resume_take_a_prefix
            a_wait_reports_now_input_once_and_a_wait_for_stop_never
        ]
        chats: [
            a_follow_up_is_never_injected_and_runs_after_the_turn
            passive_input_starts_nothing_and_goes_along_in_order
            passive_input_goes_with_one_input_of_any_priority_but_no_command
            passive_input_passes_a_command_only_if_it_is_now_input
            passive_input_keeps_behind_input_that_backs_off
            a_resumed_turn_gets_its_own_passive_input_and_no_other
            passive_input_that_does_not_fit_follows_in_order
            passive_input_neither_ends_a_back_off_nor_lengthens_a_debounce
            a_platform_edits_and_deletes_by_its_own_id
            an_edit_or_a_delete_may_come_before_its_message
            an_edit_decides_again_whether_a_detected_command_is_one
            approve_reaches_the_turn_that_waits_for_it
            a_command_that_a_crashed_turn_took_is_offered_to_it_again
            a_prompt_for_another_mode_does_not_steer_this_turn
            a_busy_context_can_refuse_input
            input_that_backs_off_makes_a_context_busy_only_if_it_waits_for_a_turn
            refusing_when_busy_keeps_nobody_from_a_turn_that_nobody_runs
            submitting_what_starts_no_turn_does_not_end_a_back_off
            a_seed_of_passive_input_alone_comes_again_when_its_turn_does
            passive_input_that_cannot_be_saved_does_not_take_a_mention_with_it
            the_oldest_input_is_still_the_oldest_once_another_is_moved_before_it
        ]
        scheduling: [
            nothing_is_delivered_before_it_is_due
            a_due_input_joins_the_end_of_its_tier
            an_input_that_has_joined_its_tier_stays_due_if_the_clock_steps_back
            many_inputs_with_one_due_time_keep_their_order
            a_scheduled_input_counts_for_caps_and_its_ttl_starts_when_it_is_due
            a_scheduled_input_can_be_edited_and_cancelled
            a_worker_finds_due_input_behind_what_it_does_not_take
            due_now_input_raises_the_signal_and_steers
            the_third_input_moves_to_the_front_without_interrupting_the_turn
            any_number_of_moves_into_one_gap_keeps_the_order
            an_edit_can_make_an_input_due_and_first
            a_move_that_cannot_be_made_names_the_cause_and_changes_nothing
            a_page_may_end_between_two_inputs_at_one_position
            heartbeats_do_not_pile_up
            replacements_cannot_put_a_debounce_off_for_ever
            an_evicted_reminder_is_not_requeued_early
        ]
        events: [
            another_owner_follows_every_kind_of_event
            a_follower_hears_only_of_its_contexts_and_the_pauses_that_cover_them
            a_follower_misses_nothing_beside_racing_writers
            a_large_commit_is_logged_whole_and_a_failed_one_not_at_all
            a_cursor_that_is_too_old_is_told_so
            a_slow_listener_cannot_put_drained_before_enqueued
            what_a_listener_does_is_heard_after_its_cause
            the_interceptor_counts_what_other_owners_did
        ]
        failures: [
            released_steering_is_spared_even_beside_the_seed
            a_turn_is_not_resumed_once_all_that_it_was_to_answer_is_gone
            a_turn_that_has_acked_or_began_without_input_is_resumed_without_any
            a_suspect_that_waits_for_another_lets_it_begin_after_a_minute
            a_slow_poison_is_told_from_a_suspect_that_only_waits
            a_context_says_that_it_backs_off_until_no_input_does
            a_turn_that_will_not_go_on_ends_with_an_event
            passive_input_that_has_been_through_crashes_makes_no_new_turn_a_suspect
            a_turn_that_outlasts_the_ttl_takes_no_newer_input_with_it
            chats_outlast_an_outage_by_themselves
            a_failing_turn_backs_off_and_is_given_up_by_time
            failed_claims_back_off_in_order_and_only_now_input_passes
            an_input_is_dead_once_it_has_failed_often_and_long
            abandoning_gives_up_at_once
            only_the_chat_that_kills_the_process_is_given_up
            only_the_claim_that_kills_the_process_dies
            a_turn_that_makes_progress_outlives_any_number_of_restarts
            a_seed_that_is_never_acked_backs_off
            new_input_ends_a_back_off_and_a_command_gives_the_turn_up
            stop_gives_up_a_suspended_turn_and_says_so
            a_turn_that_is_owed_for_longer_than_the_ttl_is_given_up
            a_clock_that_steps_back_lengthens_no_wait
            a_turn_from_finish_that_was_never_used_counts_no_failure
            a_suspect_command_waits_for_another_suspect
            steering_that_was_given_back_is_not_given_up_with_its_turn
        ]
        transactions: [
            a_sub_agent_reports_exactly_once
            a_commit_is_refused_once_its_turn_or_claim_is_lost
            a_commit_that_is_refused_leaves_the_turn_held
            finish_after_a_commit_that_finished_gives_the_next_turn
            what_is_already_saved_is_skipped_by_uuid
        ]
    } };
}

type Case = fn(&Rig) -> Result<()>;

const CASES: &[(&str, Case)] = crate::__contract_cases!(table);

/// The name of every case.
pub fn cases() -> impl Iterator<Item = &'static str> {
    CASES.iter().map(|(name, _)| *name)
}

/// Runs one case, on a new and empty store that `open` opens as a new owner each time.
///
/// # Panics
///
/// If the repository breaks the contract, or no case has this name.
pub fn run<R: MessageQueueRepository>(case: &str, open: impl Fn() -> R) {
    let (_, test) = CASES.iter().find(|(name, _)| *name == case).expect("no contract case has this name");
    let open = || super::FaultyRepository::new(open());
    let rig = Rig::new(&open);
    let problems = test(&rig).and_then(|()| rig.queue.check());
    assert_eq!(problems.unwrap_or_else(|error| panic!("{case}: {error}")), [""; 0]);
}
