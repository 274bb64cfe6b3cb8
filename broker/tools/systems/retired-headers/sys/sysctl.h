/* Programs included this header on every system, but called sysctl only on others. */
