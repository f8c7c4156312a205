"""What every problem on DOLFINx needs: checked linear solves, sensors, and fields for ParaView and the report.

Solves   solver, solver_choice, old_factors, gathered
Arrays   dofs, sensors, controls
Output   output, subdivision, picture
"""
