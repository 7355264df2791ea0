"""The plan file. docs/plan-format.md describes the bytes."""

from radioar_engine.plan.reader import BUNDLED, Plan

__all__ = ["BUNDLED", "Plan"]
