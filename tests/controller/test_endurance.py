"""Small, seeded versions of the trials in docs/running.md."""

from tests.support import trials


def test_a_cut_link_heals_and_no_step_is_lost_or_counted_twice(controller, tmp_path):
    trials.cut_links(controller, tmp_path, cuts=25)


def test_after_kills_of_either_process_a_named_experiment_ends_as_an_unbroken_one(tmp_path):
    trials.kill_and_resume(tmp_path, kills=3)


def test_bad_requests_are_answered_and_leave_a_neighbour_unharmed(controller, tmp_path):
    trials.flood(controller, tmp_path, count=1000)


def test_many_adapters_at_once_all_get_their_own_results(controller, tmp_path):
    trials.crowd(controller, tmp_path, adapters=12)


def test_memory_and_descriptors_stay_flat_over_many_experiments(controller):
    (memory_before, descriptors_before), (memory_after, descriptors_after) = trials.churn(controller, 60)
    assert descriptors_after == descriptors_before
    assert memory_after - memory_before < 4 * 2**20
