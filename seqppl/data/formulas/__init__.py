"""Formulas: from text such as "~ slope + cc(hour, df=5)" to columns, without running any code."""
