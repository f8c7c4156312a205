"""What every problem on DOLFINx needs: checked linear solves, sensors, and fields for ParaView and the report."""
