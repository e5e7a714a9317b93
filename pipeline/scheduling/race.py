"""The pruning rule `pruner: race`, for data of which no trial can see enough within `--hours`.

There a longer training gains more than another trial. So trials race to the first rung only in the first part of the
time. The best then take a worker each, and train beside the baseline until the time ends.
"""

import math
from collections.abc import Sequence

from pipeline.scheduling.scheduler import Decision, Limits, Scheduler, TrialProgress

RACING_SHARE = 0.16
"""The share of the phase's time within which new trials start."""
LATEST_PROMOTION = 0.5
"""The share of the time after which no trial from the first rung takes a free worker, as it could not catch up."""


class Race(Scheduler):
    """Gives most of the time to a few trials, for data of which no trial can see enough within `--hours`.

    New trials run to the first rung during the first 16% of the phase's time. The best then take one worker each, and
    train beside trial 0 until the time ends. The trials' lengths depend on the machine, so a second run gives a
    slightly different model. With `first_rung: null` no trial pauses, and each worker trains one trial until the time
    ends.

    With one worker, only trial 0 runs. On a CPU a worker of `albert` or `adapt` takes 4 cores, so these searches need 8
    to try other settings. `promote` takes over without `--hours`, with `--confirm`, for a stage of your own, and if a
    trial would end within three quarters of the time.
    """

    name = "race"
    pauses = True
    fills_time = True

    def decide(self, trials: Sequence[TrialProgress], limits: Limits) -> Decision:
        """Gives each free worker a new trial while the race is on, and after it the best paused one."""
        paused = [trial for trial in trials if trial.status == "paused"]
        paused.sort(key=lambda trial: (len(trial.scores), trial.scores[-1]), reverse=True)
        running = [trial for trial in trials if trial.status == "running"]
        if limits.workers is None:  # The fate of a paused trial depends on the number of workers, so it stays open.
            return Decision([trial.number for trial in paused], [], limits.new_trials)

        seconds = None if math.isinf(limits.seconds) else max(0.0, limits.seconds)
        free = max(0, limits.workers - len(running))
        finalists = [trial for trial in paused if len(trial.scores) > 1]
        has_finalists = bool(finalists) or any(trial.scores and trial.number != self.baseline for trial in running)
        needs_winner = not running and all(trial.final is None for trial in trials)
        # Workers may be slow to start, and each should have a trial all the same.
        last_start = RACING_SHARE if len(trials) >= limits.workers else LATEST_PROMOTION
        is_racing = limits.share_used < last_start and not has_finalists
        if limits.new_trials and (is_racing or (needs_winner and not paused and limits.admits_another)):
            beaten = [trial.number for trial in paused[limits.workers :]]
            return Decision([], beaten, min(free, limits.new_trials), seconds)
        if limits.share_used < LATEST_PROMOTION or needs_winner:
            # One is kept beyond the free workers, to take the place of a trial that diverges.
            finalists = paused[: max(len(finalists), free + sum(not trial.scores for trial in running)) + 1]
        beaten = [trial.number for trial in paused[len(finalists) :]]
        return Decision([trial.number for trial in finalists[:free]], beaten, 0, seconds)
