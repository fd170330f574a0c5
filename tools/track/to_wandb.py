"""A run in Weights & Biases, whose client queues and retries by itself once the run is open."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from run_files import Json, Line, Status
from sent_record import SentRecord
from tracker import Failure, Unreachable


class WandbRun:
    """W&B takes one row for each step, so a step waits until it is known whether an evaluation follows."""

    @staticmethod
    def default_project() -> str:
        return os.environ.get("WANDB_PROJECT") or "lockstep"

    def __init__(self, record: SentRecord, name: str) -> None:
        import wandb

        # This process's host, code and output say nothing about the job.
        settings = wandb.Settings(
            console="off", disable_git=True, save_code=False, x_disable_meta=True, x_disable_stats=True
        )
        try:
            self.run = wandb.init(
                id=record.id,
                resume="allow",
                project=record.project,
                name=name,
                dir=os.environ.get("WANDB_DIR") or record.folder,
                settings=settings,
            )
        except wandb.Error as error:
            is_about_login = isinstance(error, wandb.errors.AuthenticationError)
            if is_about_login or not isinstance(error, wandb.errors.CommError):
                raise Failure("config", f"W&B refuses the run: {error}") from error
            wandb.teardown()  # its service would refuse the next attempt, as a run that is in use
            raise Unreachable(str(error)) from error
        self.record = record
        self.config: Json = {}
        self.row: Json = {}
        self.row_step = 0
        self.next_step: int = self.take_up_offline() if self.run.offline else self.run.step
        self.run.summary.update({"state": "running", "detail": ""})

    @property
    def folder(self) -> Path:
        return Path(self.run.settings.sync_dir)

    def take_up_offline(self) -> int:
        """Each opening writes a folder. One that was not closed lacks its end, so this one replaces it."""
        whole = {self.folder.name, *self.record.settings.get("closed", [])}
        for folder in self.folder.parent.glob(f"offline-run-*-{self.run.id}*"):
            if folder.name not in whole:
                shutil.rmtree(folder)
        return int(self.record.settings.get("next_step", 0))

    def commit_row(self) -> None:
        if self.row:
            self.run.log(self.row, step=self.row_step, commit=True)
            self.row, self.next_step = {}, self.row_step + 1

    def send(self, lines: Sequence[Line]) -> bool:
        is_new = False
        for line in lines:
            if line.step >= max(self.next_step, self.row_step):
                is_new = True
                if line.step > self.row_step:
                    self.commit_row()
                self.row |= line.values
                self.row_step = line.step
                if line.is_evaluation:
                    self.commit_row()
            elif line.is_evaluation and line.step == self.next_step - 1:
                self.run.summary.update(line.values)  # the last evaluation, after a stop cut it short
        return is_new

    def set_config(self, config: Json) -> None:
        self.config = config
        self.run.config.update(config, allow_val_change=True)

    def awaits_evaluation(self) -> bool:
        every = self.config.get("train", {}).get("eval_every")
        return bool(every and self.config.get("data", {}).get("eval") and self.row_step % every == 0)

    def close(self, status: Status) -> None:
        if status.state == "finished" or (status.state != "running" and not self.awaits_evaluation()):
            self.commit_row()
        self.run.summary.update({"state": status.state, "detail": status.detail})
        if status.state in ("running", "stopped"):
            self.run.mark_preempting()  # the nearest that W&B has to a run that will go on
        closed = [*self.record.settings.get("closed", []), self.folder.name]
        self.run.finish(exit_code=0 if status.state == "finished" else 1)
        self.record.update(closed=closed, next_step=self.next_step)
